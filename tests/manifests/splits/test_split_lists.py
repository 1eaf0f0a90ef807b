import pytest

from avshards.manifests import AvshardsError, export_split, read_manifest, split_fingerprint
from avshards.manifests.schema import key_for
from avshards.pipeline import import_split, split_cache
from support.rows import pairs, shared_between_splits, splits_of, video, write_scanned

CLEAN = {"real/a.mp4": "train", "Old (raw)/b 1.mp4": "test", "real/é.mp4": "test", "fake/a.mp4": "unused"}


@pytest.fixture
def cache(tmp_path):
    return write_scanned(tmp_path / "cache", [video(path, f"p{n}") for n, path in enumerate(CLEAN)])


def write(file, text):
    file.write_text(text, encoding="utf-8", newline="")
    return file


def test_a_split_survives_export_and_import(cli, tmp_path):
    rows = [*pairs(20), video("=odd, name.mp4", "p0", method="fsgan", donor_unnamed=True), video("nobody.mp4")]
    ours, theirs = write_scanned(tmp_path / "ours", rows), write_scanned(tmp_path / "theirs", rows[::-1])
    fingerprint = split_fingerprint(split_cache(ours).manifest)
    assert fingerprint in cli("split", ours, "--export", tmp_path / "split.csv")[1]
    assert f"Split {fingerprint} (imported)" in cli("split", theirs, "--import", tmp_path / "split.csv")[1]
    assert splits_of(read_manifest(theirs)) == splits_of(read_manifest(ours))


def test_export_overwrites_nothing_but_an_exported_split(cache, tmp_path):
    with pytest.raises(AvshardsError, match="no split to export"):
        export_split(cache, tmp_path / "split.csv")
    split_cache(cache)
    assert export_split(cache, tmp_path / "split.csv") == export_split(cache, tmp_path / "split.csv")
    with pytest.raises(AvshardsError, match="is not an exported split"):
        export_split(cache, write(tmp_path / "videos.csv", "path,label\n"))


@pytest.mark.parametrize(
    "text",
    [
        "path,split\nreal/a.mp4,train\nOld (raw)/b 1.mp4,test\nreal/é.mp4,test\n",
        "\ufeffOur split\r\n\r\nSet; File Name\r\nTRAIN; real\\a.mp4\r\n;\r\nTest ;b 1.mp4\r\ntesting;e\u0301.mp4\r\n",
        "video,subset\n/data/x/real/a.mp4,training\nD:\\x\\Old_raw\\b_1.MP4,test\nframes/real/é,test\n",
        "real/a.mp4,0,train\nOld (raw)/b 1.mp4,1,test\nreal/é.mp4,0,test",
        "real/a.mp4 train\nOld (raw)/b 1.mp4\ttest\nreal/é.mp4 test",
    ],
)
def test_one_list_as_people_save_it(cache, tmp_path, text):
    result = import_split(cache, write(tmp_path / "list.csv", text))
    assert splits_of(result.manifest) == CLEAN
    assert result.complete


@pytest.mark.parametrize(
    "test",
    [
        "Old (raw)/b 1.mp4\nreal/é.mp4\n",
        "\ufeff# ours\r\n./Old (raw)/b 1.mp4 \r\n\r\nreal\\é.mp4\r\nreal/é.mp4",
        "1 Old (raw)/b 1.mp4\n0 real/é.mp4\n",
        "/x/Old (raw)/b 1.mp4 300 FAKE\n/x/real/é.mp4 250 real\n",
        '"Old (raw)/b 1.mp4",1\n"real/é.mp4",0\n',
        "b 1\né\n",
        "filename,label\nb 1.mp4,1\né.mp4,0\n",
    ],
)
def test_a_list_per_split_as_people_save_it(cache, tmp_path, test):
    train, test = (
        write(tmp_path / "trainlist01.txt", "real/a.mp4"),
        write(tmp_path / "List_of_testing_videos.txt", test),
    )
    assert splits_of(import_split(cache, train, test).manifest) == CLEAN
    assert splits_of(import_split(cache, tmp_path).manifest) == CLEAN
    assert splits_of(import_split(cache, f"val={train}", test).manifest)["real/a.mp4"] == "val"


def test_a_dataset_is_matched_however_its_folders_are_arranged(tmp_path):
    cache = write_scanned(tmp_path / "cache", [video("wav2lip/a.mp4", "ann", key=key_for("a.mp4"))])
    result = import_split(cache, write(tmp_path / "train.txt", "train/fake/a.mp4"))
    assert splits_of(result.manifest) == {"wav2lip/a.mp4": "train"}


def test_unknown_files_get_a_count_and_examples(cli, cache, tmp_path):
    names = ["real/a.mp4", "other/a.mp4", *(f"x{number}.mp4" for number in range(4))]
    status, out, _ = cli("split", cache, "--import", write(tmp_path / "train.txt", "\n".join(names)))
    assert status == 1
    assert "does not have 5 of the listed files: 'other/a.mp4', 'x0.mp4', 'x1.mp4' and 2 more." in out
    assert "Unused: 3 videos (the imported list does not name it)." in out


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("train.txt", "a.mp4", r"row 1: 'a.mp4' could be any of 2 videos"),
        ("train.txt", "x.mp4", "such as 'x.mp4', and none of the cache's videos"),
        ("train.txt", "", "lists no videos"),
        ("s.csv", "path,split", "lists no videos"),
        ("videos.txt", "real/a.mp4", "Nothing says which split"),
        ("train_val.txt", "real/a.mp4", "Nothing says which split"),
        ("s.csv", "path,split\nreal/a.mp4,tran", "row 2: split is 'tran'"),
        ("s.csv", "path,split\nreal/a.mp4,train\n/x/real/a.mp4,test", r"row 3: .* listed as test, .*row 2 as train"),
    ],
)
def test_a_doubtful_list_is_refused_and_changes_nothing(cache, tmp_path, name, text, message):
    before = split_cache(cache).manifest
    with pytest.raises(AvshardsError, match=message):
        import_split(cache, write(tmp_path / name, text))
    assert read_manifest(cache) == before


def test_an_imported_leak_is_kept_and_stated(tmp_path):
    cache = write_scanned(tmp_path / "cache", pairs(2))
    result = import_split(cache, write(tmp_path / "s.csv", "path,split\nreal/p0.mp4,train\nwav2lip/p1.mp4,test"))
    assert splits_of(result.manifest)["wav2lip/p1.mp4"] == "test"
    assert "Leak: 100% of test fakes (1 of 1) involve a training identity." in result.notes


def test_the_rest_is_divided_around_a_test_list(tmp_path):
    cache, listed = write_scanned(tmp_path / "cache", pairs(22)), ["real/p0.mp4", "wav2lip/p1.mp4"]
    manifest = import_split(cache, write(tmp_path / "test.txt", "\n".join(listed))).manifest
    labels = splits_of(manifest)
    assert sorted(path for path, split in labels.items() if split == "test") == listed
    assert [list(labels.values()).count(split) for split in ("train", "val", "unused")] == [48, 12, 4]
    assert not shared_between_splits(manifest)


def test_val_is_carved_from_a_listed_train_on_request(tmp_path):
    rows = pairs(22)
    cache = write_scanned(tmp_path / "cache", rows)
    text = "\n".join(f"{row['path']},{'test' if number < 6 else 'train'}" for number, row in enumerate(rows))
    file = write(tmp_path / "s.csv", text)
    assert any("--carve-val" in note for note in import_split(cache, file).notes)
    manifest = import_split(cache, file, carve_val=True).manifest
    assert [manifest["split"].to_pylist().count(split) for split in ("train", "val", "test")] == [48, 12, 6]
    assert not shared_between_splits(manifest)
