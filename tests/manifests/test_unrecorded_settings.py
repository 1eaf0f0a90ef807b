"""A cache of format 1 is scanned again without the flags that it was made with."""

import json
from pathlib import Path

import pytest

from avshards.manifests import read_manifest

DFDC = '{"a.mp4": {"label": "REAL", "split": "train"}}'


@pytest.fixture
def scan_as_released(cli, tmp_path, monkeypatch):
    """Scans into `cache`, and takes out of its record what format 1 lacked."""
    monkeypatch.chdir(tmp_path)
    Path("videos").mkdir()

    def scan(source, *flags):
        assert cli("scan", source, "cache", *flags)[0] == 0
        record = json.loads(Path("cache/cache.json").read_text())
        del record["scan_settings"], record["earlier_roots"]
        Path("cache/cache.json").write_text(json.dumps(record | {"format_version": 1}))

    return scan


def write_list(column, values, *, first=0, name="list.csv"):
    rows = [f"{number}.mp4,{value}\n" for number, value in enumerate(values, first)]
    Path("videos", name).write_text("".join([f"path,{column}\n", *rows]))
    return f"videos/{name}"


def stored(column):
    return read_manifest("cache")[column].to_pylist()


@pytest.mark.parametrize(("before", "now"), [("000", "011"), ("0000001", "0111111")])
def test_labels_that_were_mostly_corrected_are_not_taken_for_the_other_coding(scan_as_released, cli, before, now):
    scan_as_released(write_list("label", before), "--fake-label", 1)
    labels = stored("label")
    status, _, error = cli("scan", write_list("label", now), "cache")
    assert status == 2 and "--fake-label" in error and stored("label") == labels


def test_a_list_of_one_label_keeps_its_coding(scan_as_released, cli):
    scan_as_released(write_list("label", "00"), "--fake-label", 0)
    assert cli("scan", write_list("label", "001"), "cache")[0] == 0
    assert stored("label") == ["fake", "fake", "real"]


@pytest.mark.parametrize(
    ("flags", "before", "people"),
    [
        ([], ["deepspeak:1", "deepspeak:1", "1"], ["deepspeak:1", "deepspeak:1", "1"]),
        ([], ["deepspeak:1", "deepspeak:1"], ["deepspeak:1", "deepspeak:1", "1"]),
        (["--corpus", "lab"], ["deepspeak:1", "deepspeak:1", "1"], ["deepspeak:1", "deepspeak:1", "lab:1"]),
    ],
)
def test_a_prefix_typed_in_the_list_is_no_corpus(scan_as_released, cli, flags, before, people):
    scan_as_released(write_list("identity", before), *flags)
    assert cli("scan", write_list("identity", ["deepspeak:1", "deepspeak:1", "1"]), "cache")[0] == 0
    assert stored("identity") == people


@pytest.mark.parametrize(("corpus", "person"), [("lab", "lab:2"), ("", "2")])
def test_a_list_of_new_people_alone_has_to_say_its_corpus(scan_as_released, cli, corpus, person):
    scan_as_released(write_list("identity", "1"), "--corpus", "lab")
    second_batch = write_list("identity", "2", first=1)
    status, _, error = cli("scan", second_batch, "cache")
    assert status == 2 and 'say --corpus lab or --corpus ""' in error
    assert cli("scan", second_batch, "cache", "--corpus", corpus)[0] == 0
    assert stored("identity") == [person]


@pytest.mark.parametrize("flags", [[], ["--dataset", "list"]])
def test_a_list_that_looks_like_a_datasets_metadata_stays_a_list(scan_as_released, cli, flags):
    listing = Path("videos/meta_data.csv")
    listing.write_text("source,target1,target2,method,category,type,path,identity,label\n-,-,-,-,A,x,a.mp4,12,0\n")
    assert cli("scan", listing, "unforced", "--fake-label", 0)[0] == 2
    scan_as_released(listing, "--dataset", "list", "--corpus", "lab", "--fake-label", 0)
    status, output, _ = cli("scan", listing, "cache", *flags)
    assert status == 0 and "From now on" not in output
    assert (stored("dataset"), stored("identity"), stored("label")) == (["list"], ["lab:12"], ["fake"])


def test_a_dataset_that_was_read_as_a_folder_stays_one_until_told(scan_as_released, cli):
    Path("videos/metadata.json").write_text(DFDC)
    Path("videos/a.mp4").touch()
    Path("videos/b.mp4").touch()
    scan_as_released("videos", "--dataset", "folder")
    assert "add --dataset dfdc" in cli("scan", "videos", "cache")[1]
    assert stored("dataset") == ["folder", "folder"]
    assert "dataset is 'dfdc', not 'folder'" in cli("scan", "videos", "cache", "--dataset", "dfdc")[1]


def test_one_of_two_datasets_in_a_folder_stays_chosen(scan_as_released, cli):
    Path("videos/metadata.json").write_text(DFDC)
    Path("videos/List_of_testing_videos.txt").write_text("1 Celeb-real/id0_0000.mp4\n")
    assert "several datasets" in cli("scan", "videos", "unforced")[2]
    scan_as_released("videos", "--dataset", "celebdf")
    assert cli("scan", "videos", "cache")[0] == 0
    assert stored("dataset") == ["celebdf"]


def test_another_dataset_is_still_refused(scan_as_released, cli):
    scan_as_released(write_list("label", ["real"]))
    Path("videos/metadata.json").write_text(DFDC)
    status, _, error = cli("scan", "videos", "cache")
    assert status == 2 and "was made from a list source" in error
