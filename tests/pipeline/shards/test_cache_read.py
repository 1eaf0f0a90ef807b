"""Reading part of a sample, and refusing too much of one."""

import numpy as np
import pytest

from avshards.core import free_memory
from avshards.core.errors import AvshardsError
from avshards.pipeline import open_cache
from avshards.pipeline.shards import cache as cache_module
from support.caches import write_cache

FRAMES = 30


@pytest.fixture
def cache(tmp_path):
    videos = [{"num_frames": FRAMES, "sample_rate": 44100}, {"num_frames": FRAMES, "waveform": None}]
    write_cache(tmp_path / "cache", videos)
    return open_cache(tmp_path / "cache")


@pytest.mark.parametrize("number", [0, 1], ids=["with sound", "mute"])
def test_parts_join_up_to_the_whole(cache, monkeypatch, number):
    key = cache.manifest["key"][number].as_py()
    whole = cache.read(key)
    monkeypatch.setattr(cache_module, "_FRAMES_AT_A_TIME", 4)
    parts = [cache.read(key, frames=frames) for frames in (range(7), range(7, 8), range(8, FRAMES))]

    for name in ("frames", "times_s", "face_boxes", "landmarks", "scores", "crop_transforms", "visible", "waveform"):
        np.testing.assert_array_equal(np.concatenate([getattr(part, name) for part in parts]), getattr(whole, name))
    np.testing.assert_array_equal(np.hstack([part.mel for part in parts]), whole.mel)
    assert cache.read(key, frames=range(3, 20, 5)).frames[:, 0, 0, 0].tolist() == [3, 8, 13, 18]


def test_the_sound_of_a_part_says_where_it_starts(cache):
    key = cache.manifest["key"][0].as_py()
    part = cache.read(key, frames=range(7, 12))
    assert part.sound_start_s == pytest.approx(7 / 25, abs=80 / 44100)
    start = round(part.sound_start_s * 44100)
    np.testing.assert_array_equal(part.waveform, cache.read(key).waveform[start:][: len(part.waveform)])


@pytest.mark.parametrize("frames", [range(0), range(-1, 3), range(FRAMES + 1), range(5, 0, -1), slice(3), [1, 2]])
def test_other_frames_than_the_video_has_are_refused(cache, frames):
    with pytest.raises(AvshardsError, match=r"give a range within range\(30\)"):
        cache.read(cache.manifest["key"][0].as_py(), frames=frames)


@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")],
)
def test_more_than_a_container_allows_is_refused(cache, tmp_path, monkeypatch, membership, limit_file):
    (tmp_path / "membership").write_text(f"{membership}\n")
    (tmp_path / limit_file).parent.mkdir()
    (tmp_path / limit_file).write_text("1000000\n")
    monkeypatch.setattr(free_memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(free_memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cache_module, "_SURELY_FREE_BYTES", 10 * 32 * 32 * 3)
    key = cache.manifest["key"][0].as_py()

    with pytest.raises(
        AvshardsError, match=r"30 frames of .* more memory than is free; .* frames=range\(start, stop\)"
    ):
        cache.read(key)
    assert len(cache.read(key, frames=range(10)).frames) == 10
