import os

import pytest

from avshards.core.errors import AvshardsError
from avshards.core.storage import Location
from avshards.manifests import ScanSettings, audit_manifest, read_manifest, scan, scan_source
from avshards.manifests.people import people_of
from avshards.manifests.schema import with_columns
from avshards.manifests.store import write_manifest
from support.rows import pairs, video, write_scanned


def touch(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(b"video")
    return folder


def column(manifest, name):
    return dict(zip(manifest["path"].to_pylist(), manifest[name].to_pylist(), strict=True))


def test_a_folder_gives_each_video_one_row_and_its_own_key(tmp_path):
    videos = ["a/00118.mp4", "b/00118.MP4", "take 2.0 (a).mov", "\u00e9.mp4", "e\u0301.mp4"]
    touch(tmp_path, *videos, "notes.txt", "._a.mp4", ".trash/a.mp4", "__MACOSX/a.mp4")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (tmp_path / "gone.mp4").symlink_to(tmp_path / "nowhere")
    manifest = scan_source(tmp_path).manifest
    assert column(manifest, "status") == dict.fromkeys(videos, "pending") | {"gone.mp4": "missing"}
    assert len(manifest["key"].unique()) == 6
    assert "." not in "".join(manifest["key"].to_pylist())


def test_a_gif_gets_a_row_and_what_gets_none_is_counted(tmp_path):
    frames = ["frames/a/0001.png", "frames/a/0002.png", "frames/b/0001.JPG"]
    touch(tmp_path, "anim.gif", *frames, "more.tar.gz", "more.zip.001", "x.bin", "y.bin", "download", ".DS_Store")
    found = scan_source(tmp_path)
    assert column(found.manifest, "status") == {"anim.gif": "pending"}
    archives, images, others = found.notes
    assert archives == "Left out 2 archives: 'more.tar.gz', 'more.zip.001'. Unpack archives first."
    assert images.startswith("Left out 3 images in 2 folders: 'frames/a', 'frames/b'. If they are frames, encode")
    assert others.startswith("Left out 3 other files (2 .bin, 1 without an extension)")


def test_a_folder_of_nothing_but_frames_is_refused_with_advice(tmp_path):
    with pytest.raises(AvshardsError, match=r"holds no videos.*1 image in 1 folder.*encode each video"):
        scan_source(touch(tmp_path, "a/0001.png"))


def test_folders_named_real_and_fake_give_labels(tmp_path):
    manifest = scan_source(touch(tmp_path, "Real/a.mp4", "fake/x/b.mp4", "c.mp4")).manifest
    assert column(manifest, "label") == {"Real/a.mp4": "real", "fake/x/b.mp4": "fake", "c.mp4": None}


def test_a_list_finds_absolute_paths_and_accents_as_macos_stores_them(tmp_path):
    touch(tmp_path, "in/e\u0301.mp4", "in/a.mp4", "out.mp4")
    (tmp_path / "in/list.csv").write_text(f"path\n\u00e9.mp4\n{tmp_path}/in/a.mp4\n{tmp_path}/out.mp4\n", "utf-8")
    manifest = scan_source(tmp_path / "in/list.csv").manifest
    assert column(manifest, "status") == dict.fromkeys(["e\u0301.mp4", "a.mp4", f"{tmp_path}/out.mp4"], "pending")


def test_a_source_in_a_bucket(s3):
    bucket = Location.of(s3)
    for path, content in {"v/a.mp4": b"video", "v/._a.mp4": b"", "v/list.csv": b"path\na.mp4\nb.mp4\n"}.items():
        (bucket / path).write_bytes(content)
    assert column(scan_source(bucket / "v").manifest, "source_bytes") == {"a.mp4": 5}
    scan(bucket / "v/list.csv", bucket / "cache")
    assert column(read_manifest(bucket / "cache"), "status") == {"a.mp4": "pending", "b.mp4": "missing"}


def test_scanning_again_keeps_the_work_done(tmp_path):
    videos, cache = touch(tmp_path / "v", "changed.mp4", "copied.mp4", "deleted.mp4", "same.mp4"), tmp_path / "cache"
    before = with_columns(scan(videos, cache).manifest, status=["ok"] * 4, split=["test"] * 4)
    write_manifest(cache, before)
    (videos / "changed.mp4").write_bytes(b"another video")
    os.utime(videos / "copied.mp4", (0, 0))
    (videos / "deleted.mp4").unlink()
    after = scan(touch(videos, "new.mp4"), cache)
    assert column(after.manifest, "status") == column(before, "status") | {"new.mp4": "pending"}
    assert "1 videos have changed" in after.notes[1]
    assert column(after.manifest, "split") == column(before, "split") | {"new.mp4": None}
    # The old time stays, so that preprocessing still checks the file.
    assert column(after.manifest, "source_mtime_ns")["copied.mp4"] > 0
    assert "deleted.mp4" in after.notes[0]


def test_the_command_counts_and_applies_a_lists_own_split(cli, tmp_path):
    touch(tmp_path, "a.mp4")
    (tmp_path / "list.csv").write_text("path,label,identity,split\na.mp4,1,al,train\nb.mp4,0,bo,test\n")
    status, output, _ = cli("scan", tmp_path / "list.csv", tmp_path / "cache", "--fake-label", "1")
    assert status == 0
    assert "Scanned 2 videos (list)" in output
    assert f"1 videos are missing, such as '{tmp_path}/b.mp4'" in output
    assert column(read_manifest(tmp_path / "cache"), "split") == {"a.mp4": "train", "b.mp4": "test"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere", "new"], "nowhere does not exist"),
        (["videos", "new", "--dataset", "dfcd"], "dataset is 'dfcd'; it must be one of fakeavceleb"),
        (["videos", "new", "--dataset", "list"], "give the CSV or Parquet file itself"),
        (["videos", "cache"], "was made from a list source"),
        (["cache", "videos"], "is a cache; the source comes first"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(touch(tmp_path, "videos/a.mp4"))
    (tmp_path / "list.csv").write_text("path\nvideos/a.mp4\n")
    scan("list.csv", "cache")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    status, _, error = cli("scan", *arguments)
    assert (status, error.count("\n")) == (2, 1)
    assert message in error
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_rows_that_a_list_no_longer_has_are_named(cli, tmp_path):
    for paths in ("a.mp4\nb.mp4", "a.mp4"):
        (tmp_path / "list.csv").write_text(f"path\n{paths}\n")
        output = cli("scan", tmp_path / "list.csv", tmp_path / "cache")[1]
    assert "drops the rows of 1 videos that the source no longer has or lists: 'b.mp4'" in output


def test_rows_of_a_manifest_make_a_list_with_the_same_people(cli, tmp_path):
    rows = [*pairs(4, split="train"), video("x.mp4", "p0", method="faceswap", donor_unnamed=True, split="unused")]
    cache = write_scanned(tmp_path / "cache", rows)
    (tmp_path / "rows.csv").write_text(cli("query", cache, "FROM manifest", "--format", "csv")[1])
    columns = ["path", "label", "techniques", "identity", "identities", "donor_unnamed", "original"]
    for source in (tmp_path / "rows.csv", cache / "manifest.parquet"):
        assert scan_source(source).manifest.select(columns) == read_manifest(cache).sort_by("path").select(columns)
    assert "Unused: 1 video (the list marks it so)." in cli("scan", tmp_path / "rows.csv", tmp_path / "again")[1]


def test_a_cache_remembers_how_its_list_is_read_until_told_otherwise(cli, tmp_path):
    listing, cache = tmp_path / "list.csv", tmp_path / "cache"
    listing.write_text("path,label,identity\na.mp4,0,12\n")

    def stored():
        return read_manifest(cache).select(["label", "identity"]).to_pylist()

    scan(listing, cache, ScanSettings(fake_label=0, corpus="lab"))
    assert cli("scan", listing, cache)[0] == 0
    scan(listing, cache, ScanSettings(dataset="list"))
    assert stored() == [{"label": "fake", "identity": "lab:12"}]

    assert "From now on the cache's fake_label is 1, not 0." in cli("scan", listing, cache, "--fake-label", 1)[1]
    assert stored() == [{"label": "real", "identity": "lab:12"}]
    cli("scan", listing, cache, "--corpus", "")
    assert stored() == [{"label": "real", "identity": "12"}]


def test_a_folder_that_was_named_as_one_may_gain_a_list(tmp_path):
    source = touch(tmp_path / "videos", "a.mp4")
    scan(source, tmp_path / "cache", ScanSettings(dataset="folder"))
    (source / "list.csv").write_text("path,label\na.mp4,fake\n")
    assert scan(source / "list.csv", tmp_path / "cache").manifest["label"].to_pylist() == ["fake"]


def test_numbered_people_keep_their_names_and_their_leaks_when_their_folder_moves(tmp_path):
    def scanned(folder, cache):
        (folder / "list.csv").write_text(f"path,identity\n{cache}.mp4,12\n")
        return scan(folder / "list.csv", tmp_path / cache).manifest

    def shared_people(one, other):
        return [leak.count for leak in audit_manifest(one, against=other).leaks]

    first = touch(tmp_path / "first", "notes.txt")
    before, left_behind = scanned(first, "moved"), scanned(first, "left")
    second = first.rename(tmp_path / "second")
    scanned(second, "moved")
    made_between = scanned(second, "between")
    (tmp_path / "moved/manifest.parquet").unlink()
    moved = scanned(second.rename(tmp_path / "third"), "moved")

    assert people_of(moved) == people_of(before)
    for other in (left_behind, made_between):
        assert shared_people(moved, other) == shared_people(other, moved) == [1]
    assert shared_people(moved, scanned(touch(tmp_path / "unrelated", "notes.txt"), "other")) == []
