"""Paths through links, across storages and with odd characters name the file that the system would open."""

import csv
import io
import os

import pytest

from avshards.core.storage import Location, with_retries
from avshards.core.tables import write_csv
from avshards.manifests import AvshardsError, query, scan_source
from avshards.manifests.schema import key_for
from support.object_server import serving
from support.rows import video, write_scanned


@pytest.fixture
def folder(tmp_path):
    """`lists` is a link to `data/lists`, and there is a `videos/x.mp4` beside each of the two."""
    for parent, content in ((tmp_path, "beside the link"), (tmp_path / "data", "beside the link's target")):
        (parent / "videos").mkdir(parents=True)
        (parent / "videos/x.mp4").write_text(content)
    (tmp_path / "data/lists").mkdir()
    (tmp_path / "lists").symlink_to("data/lists")
    return tmp_path


def opened(source):
    """What a worker reads for each key, which must be the file that the scan measured."""
    scan = scan_source(source)
    contents = {}
    for row in scan.manifest.to_pylist():
        contents[row["key"]] = (scan.root / row["path"]).read_bytes().decode()
        assert row["source_bytes"] == len(contents[row["key"]])
    return contents


@pytest.mark.parametrize(
    ("list_file", "cell", "keyed_as"),
    [
        ("lists/all.csv", "../videos/x.mp4", "../videos/x.mp4"),
        ("all.csv", "lists/../videos/x.mp4", "videos/x.mp4"),
        ("all.csv", "videos/../videos/x.mp4", "videos/x.mp4"),
        ("all.csv", "{folder}/lists/../videos/x.mp4", "videos/x.mp4"),
        ("lists/../all.csv", "videos/x.mp4", "videos/x.mp4"),
    ],
)
def test_a_list_names_the_file_that_the_system_opens_and_keeps_its_key(folder, list_file, cell, keyed_as):
    file = folder / list_file
    cell = cell.format(folder=folder)
    file.write_text(f"path\n{cell}\n")
    assert opened(file) == {key_for(keyed_as): (file.parent / cell).read_text()}


def test_two_files_that_differ_by_a_detour_are_two_videos(folder):
    (folder / "all.csv").write_text("path\nlists/../videos/x.mp4\nvideos/x.mp4\n")
    contents = opened(folder / "all.csv")
    assert contents.pop(key_for("videos/x.mp4")) == "beside the link"
    assert list(contents.values()) == ["beside the link's target"]


def test_a_link_keeps_its_name_where_that_is_the_same_folder(folder):
    (folder / "data/lists/old").mkdir()
    assert Location.of(folder / "lists/old/../all.csv").path == f"{folder}/lists/all.csv"


def test_a_list_on_s3_may_name_local_files_but_not_climb_out_of_its_bucket(folder, s3):
    file = Location.of(s3) / "all.csv"
    (Location.of(s3) / "y.mp4").write_bytes(b"in the bucket")
    file.write_bytes(f"path\n{folder}/videos/x.mp4\ny.mp4\n".encode())
    assert sorted(opened(file).values()) == ["beside the link", "in the bucket"]

    file.write_bytes(b"path\n../y.mp4\n")
    with pytest.raises(AvshardsError, match="leads out of the bucket"):
        scan_source(file)


@pytest.mark.parametrize(
    "command", ["scan BAD GOOD", "scan GOOD BAD", "preprocess BAD GOOD", "query BAD counts", "verify BAD", "split BAD"]
)
def test_an_argument_that_is_not_utf8_gets_one_line(tmp_path, cli, command):
    paths = {"BAD": tmp_path / os.fsdecode(b"caf\xe9"), "GOOD": tmp_path / "good"}
    status, _, error = cli(*(paths.get(word, word) for word in command.split()))
    assert status == 2
    assert error == f"Error: The path {tmp_path}/caf\\xe9 is not UTF-8; rename it, or reach it through a link.\n"


def test_sql_that_is_not_utf8_is_refused(tmp_path):
    cache = write_scanned(tmp_path / "cache", [video("a.mp4", "ann")])
    with pytest.raises(AvshardsError, match="The SQL is not UTF-8"):
        query(cache, os.fsdecode(b"FROM manifest WHERE path = 'caf\xe9.mp4'"))


def test_line_breaks_in_a_name_stay_in_its_row():
    rows = [["a\rb.mp4", "1"], ["c\nd.mp4", "2"], ["e.mp4", "ends\r\n"]]
    stream = io.StringIO(newline="")
    write_csv(stream, ["path", "note"], rows)
    assert stream.getvalue().startswith("path,note\n")
    assert list(csv.reader(io.StringIO(stream.getvalue(), newline=""))) == [["path", "note"], *rows]


@pytest.mark.parametrize("name", ["a\\b[1]", "a\\*", "a\\b", "{a,b}?"])
def test_a_cache_of_any_name_is_queried(tmp_path, name):
    cache = write_scanned(tmp_path / name, [video("a.mp4", "ann")])
    assert query(cache, "SELECT path FROM manifest").to_pylist() == [{"path": "a.mp4"}]


@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_a_403_is_a_permission_error_and_is_not_retried(folder, method):
    with serving(folder) as server:
        server.forbidden.add((method, "x.mp4"))
        with pytest.raises(PermissionError, match="ACCESS_DENIED"):
            with_retries(Location.of("s3://videos/x.mp4").read_bytes)
    assert [request[0] for request in server.requests].count(method) == 1
