"""A cache of any release opens, verifies and resumes, after it was moved."""

import numpy as np
import pytest

from avshards.manifests import read_manifest, split_fingerprint
from avshards.pipeline import open_cache, verify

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
