"""A cache of any release opens, verifies and resumes, after it was moved."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from avshards.manifests import audit_manifest, query, read_manifest, split_fingerprint
from avshards.manifests.schema import SCHEMA
from avshards.pipeline import open_cache, verify
from avshards.training import ClipSettings, clip_loader
from support.archives import written

CACHES = ["cache", "unfinished", "lossless"]
# JPEG decoders may round a pixel otherwise.
PIXEL_TOLERANCE = 2


def rows_of(cache, like):
    return read_manifest(cache).select(list(like[0])).to_pylist()


@pytest.mark.parametrize("name", CACHES)
def test_labels_split_frames_and_sound_are_as_released(expected, name):
    cache = open_cache(name)
    assert split_fingerprint(cache.manifest) == expected[name]["split_fingerprint"]
    assert rows_of(name, expected[name]["rows"]) == expected[name]["rows"]

    arrays = np.load(f"expected/{name}.npz")
    tolerance = 0 if name == "lossless" else PIXEL_TOLERANCE
    for key in [row["key"] for row in expected[name]["rows"] if row["status"] == "ok"]:
        sample = cache.read(key)
        np.testing.assert_array_equal(sample.waveform * 32768, arrays[f"{key}/waveform"])
        for part in ("mel", "times_s", "face_boxes"):
            np.testing.assert_array_equal(getattr(sample, part), arrays[f"{key}/{part}"])
        np.testing.assert_allclose(sample.frames.mean(axis=(1, 2)), arrays[f"{key}/colours"], atol=0.5)
    (whole,) = [array for array in arrays if array.endswith("/frames")]
    frames = cache.read(whole.removesuffix("/frames")).frames
    np.testing.assert_allclose(frames.astype(int), arrays[whole], atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", CACHES)
def test_it_verifies(expected, name):
    statuses = [row["status"] for row in expected[name]["rows"]]
    found = verify(name)
    assert (found.damage, found.outdated) == ([], [])
    assert (found.samples, found.pending) == (statuses.count("ok"), statuses.count("pending"))


def test_resuming_processes_the_pending_videos_alone(expected, cli):
    before = read_manifest("unfinished")
    flags = ["--crop-size", 32, "--corpus", "lab", "--fake-label", 0]
    status, output, _ = cli("preprocess", "videos/coded.csv", "unfinished", "--workers", 1, *flags)
    assert status == 0 and "Processed 3 videos" in output

    rows = expected["unfinished"]["rows"]
    assert rows_of("unfinished", rows) == [row | {"status": "ok"} for row in rows]
    assert set(before["shard"].drop_null().to_pylist()) < set(read_manifest("unfinished")["shard"].to_pylist())
    found = verify("unfinished")
    assert (found.damage, found.outdated, found.samples) == ([], [], len(rows))


@pytest.mark.parametrize("flags", [[], ["--crop-size", 32], ["--corpus", "lab"], ["--fake-label", 0]])
def test_a_rerun_without_all_its_flags_changes_nobody_and_no_shard(expected, cli, flags):
    shards = written(Path("unfinished/shards"))
    for _run in range(2):  # the first run works the scan settings out, and the second finds them recorded
        status, output, _ = cli("preprocess", "videos/coded.csv", "unfinished", "--limit", 13, *flags)
        assert status == 0 and "nothing to process" in output and "From now on" not in output
        assert rows_of("unfinished", expected["unfinished"]["rows"]) == expected["unfinished"]["rows"]
    assert written(Path("unfinished/shards")) == shards


def test_a_scan_without_flags_keeps_people_and_takes_a_corrected_label(expected, cli):
    listing = Path("videos/coded.csv")
    listing.write_text(listing.read_text().replace("person000/0-real-a.mp4,0,,,1", "person000/0-real-a.mp4,0,,,0"))
    assert cli("scan", listing, "unfinished")[0] == 0
    rows = expected["unfinished"]["rows"]
    corrected = [row | {"label": "fake"} if row["path"] == "person000/0-real-a.mp4" else row for row in rows]
    assert rows_of("unfinished", rows) == corrected != rows


def test_a_deleted_manifest_is_rebuilt_from_the_records(expected, cli):
    Path("unfinished/manifest.parquet").unlink()
    status, _, error = cli("scan", "videos/coded.csv", "unfinished")  # it would have to guess the corpus
    assert status == 2 and "run `avshards preprocess`" in error
    status, output, _ = cli("preprocess", "videos/coded.csv", "unfinished", "--limit", 13)
    assert status == 0 and "nothing to process" in output
    rows = [{name: row[name] for name in ("key", "label", "identities")} for row in expected["unfinished"]["rows"]]
    assert rows_of("unfinished", rows) == rows
    assert read_manifest("unfinished")["processing_version"].drop_null().to_pylist() == [1] * 13


def test_every_reader_gets_the_columns_that_were_added_since(expected, cli):
    manifest = read_manifest("unfinished")
    assert manifest.column_names == SCHEMA.names
    versions = [1 if row["status"] == "ok" else None for row in expected["unfinished"]["rows"]]
    assert manifest["processing_version"].to_pylist() == versions
    assert read_manifest("unfinished", columns=["processing_version"]).to_pydict() == {"processing_version": versions}
    assert set(manifest["perturbed_by_avshards"].to_pylist()) == {False}
    assert query("cache", "SELECT DISTINCT processing_version AS v FROM manifest").to_pylist() == [{"v": 1}]
    assert audit_manifest(pq.read_table("cache/manifest.parquet"), with_baseline=False).processed == 16

    where = "processing_version = 1"
    loader = clip_loader(["cache", "unfinished"], where=where, workers=0, settings=ClipSettings(frames=2))
    assert sum(len(batch["key"]) for batch in loader) == 16 + 13
    for command in (
        ["audit", "cache", "--html", "audit.html"],
        ["protocols", "cache"],
        ["show", "cache", "person000/0-real-a.mp4"],
        ["export", "cache", "exported", "--where", where],
        ["split", "cache", "--export", "split.csv"],
        ["split", "cache", "--seed", 1],
        ["verify", "cache"],
    ):
        assert cli(*command)[0] == 0, command


def test_a_lists_own_column_makes_way_for_an_added_one_of_its_name(expected):
    stored = pq.read_table("cache/manifest.parquet")
    studios = stored["studio"]
    pq.write_table(stored.rename_columns({"studio": "processing_version"}), "cache/manifest.parquet")
    manifest = read_manifest("cache")
    assert manifest["list_processing_version"] == studios
    assert set(manifest["processing_version"].to_pylist()) == {1}
    assert query("cache", "SELECT max(processing_version) AS v FROM manifest").to_pylist() == [{"v": 1}]
