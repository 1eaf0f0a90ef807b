"""What a long video goes through, brought about by a small budget: the same bytes, in memory that does not grow."""

import errno
import io
import tarfile
import tempfile
import tracemalloc
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from avshards.core.spool import Joined, Spool, TemporaryFolderError
from avshards.core.storage import Location
from avshards.pipeline import PreprocessSettings
from avshards.pipeline.media.encoding import write_video
from avshards.pipeline.media.levels import edge_silence_s
from avshards.pipeline.media.mel import log_mel, log_mel_spans
from avshards.pipeline.media.waveform import SPAN_SAMPLES, Waveform
from avshards.pipeline.shards.bodies import BodyReader
from avshards.pipeline.shards.sample_reader import DamagedSampleError, read_packed
from avshards.pipeline.shards.sample_writer import EncodedTrack, EncodedVideo, pack_sample
from avshards.pipeline.shards.shard import write_shard
from avshards.pipeline.video import process_video
from support.scenes import scene

LEFT, RIGHT = (1, 80, 100, 70), (2, 240, 100, 70)


def noise(count):
    return np.random.default_rng(0).integers(-9000, 9000, count, np.int16)


def processed(path, budget_bytes, **settings):
    with path.open("rb") as file:
        return process_video(file, key="key", settings=PreprocessSettings(**settings), spool=Spool(budget_bytes))


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def two_people(tmp_path_factory):
    """One of them is away for a moment, so that stored looks decide who comes back."""
    path = tmp_path_factory.mktemp("long") / "two.mp4"
    frames = [scene(number, LEFT, *([] if 25 <= number < 35 else [RIGHT])) for number in range(60)]
    write_video(path, frames, waveform=noise(2 * 115200).reshape(2, -1) / 32768, sample_rate=48000)
    return path


@pytest.mark.parametrize("cropped", [False, True])
def test_the_budget_changes_no_byte_and_no_measurement(two_people, cropped):
    short = processed(two_people, 2**30, cropped=cropped)
    assert short.row["num_tracks"] == (1 if cropped else 2)
    for budget_bytes in (0, 400_000):
        long = processed(two_people, budget_bytes, cropped=cropped)
        assert b"".join(long.sample.body) == short.sample.body
        assert long.row | {"processing_s": 0} == short.row | {"processing_s": 0}

    spooled, held = (read_packed("key", video.sample, crop_size=224) for video in (long, short))
    np.testing.assert_array_equal(spooled.frames([3, 8, 59]), held.frames([3, 8, 59]))
    np.testing.assert_array_equal(spooled.mel(100, 500), held.mel(100, 500))


def test_only_a_long_video_needs_the_temporary_folder_and_is_told_if_it_is_full(two_people, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with two_people.open("rb") as file:
        assert process_video(file, key="key", settings=PreprocessSettings()).row["status"] == "ok"
    with pytest.raises(OSError, match=r"temporary folder \(No space left on device\); set TMPDIR"):
        processed(two_people, 0)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs the device that is always full")
def test_a_large_source_that_does_not_fit_the_temporary_folder_is_told_so(two_people, monkeypatch):
    monkeypatch.setattr("avshards.pipeline.video._COPY_IN_MEMORY_BYTES", 1)
    monkeypatch.setattr("avshards.pipeline.video._COPY_PART_BYTES", 100)  # less than the file's own buffer
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Path("/dev/full").open("w+b"))  # noqa: SIM115
    with pytest.raises(TemporaryFolderError, match=r"temporary folder \(No space left on device\); set TMPDIR"):
        processed(two_people, 2**30)


@pytest.mark.parametrize("count", [100, 161, 8192 * 160, 8192 * 160 + 1, 2 * 8192 * 160 + 4321])
def test_sound_stored_in_spans_is_what_numpy_saves_of_the_whole(count):
    samples = noise(count)
    track = EncodedTrack([b"frame"], *[np.zeros(1, np.uint8)] * 5)
    sample = pack_sample("key", EncodedVideo(np.zeros(1), [track], "jpg", samples, log_mel_spans(samples, 48000)))
    whole_mel = np.asfortranarray(log_mel(samples / np.float32(32768), 48000), np.float16)
    with tarfile.open(fileobj=io.BytesIO(sample.body)) as tar:
        for name, array in (("mel", whole_mel), ("waveform", samples)):
            saved = io.BytesIO()
            np.save(saved, array)
            assert tar.extractfile(f"key.{name}.npy").read() == saved.getvalue()
    np.testing.assert_array_equal(read_packed("key", sample, crop_size=1).waveform(0, count) * 32768, samples)


def test_sound_is_placed_over_silence_and_over_earlier_sound():
    waveform = Waveform(Spool(0))
    for start, samples in ((-2, [1, 2, 3, 4]), (4, [5, 6, 7]), (5, [8])):
        waveform.place(start, np.array(samples, np.int16))
    assert waveform[:].tolist() == [3, 4, 0, 0, 5, 8, 7]
    assert waveform[1:6].tolist() == [4, 0, 0, 5, 8]


def test_silence_is_measured_across_spans():
    waveform = Waveform(Spool())
    waveform.place(25 * 48000, noise(48000))
    waveform.place(50 * 48000, np.zeros(48000, np.int16))
    assert len(waveform) > 2 * SPAN_SAMPLES
    assert edge_silence_s(waveform, 48000) == (25, 25)


def test_memory_does_not_follow_the_size_of_the_sample(tmp_path):
    """Both videos are long enough to fill every span. Noise makes each frame 100 kB."""
    frame = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    sizes, peaks = [], []

    def store():
        video = processed(path, 2**20, cropped=True, image_format="png")
        sizes.append(write_shard(Location.of(tmp_path) / "shard.tar", [({"key": "key"}, video.sample.body)]).size)

    log_mel(np.zeros(1), 48000)  # its imports are not to count
    for seconds in (60, 150):
        path = tmp_path / f"{seconds}.mkv"
        silence = np.zeros(seconds * 48000, np.float32)
        write_video(path, [frame] * seconds, frame_rate=1, waveform=silence, sample_rate=48000, audio_codec="flac")
        peaks.append(peak_bytes(store))
    assert sizes[1] - sizes[0] > 20e6
    assert peaks[1] - peaks[0] < 3e6


def test_a_large_sample_is_copied_through_s3_in_parts_and_checked(s3):
    part = noise(2**19).tobytes()
    body = Joined([part] * 70)
    cache = Location.of(s3)
    row = {"key": "key", "shard": "0.tar", "sample_bytes": len(body), "sample_crc": 0}
    for _ in range(70):
        row["sample_crc"] = zlib.crc32(part, row["sample_crc"])
    (row["sample_offset"],) = write_shard(cache / "shards/0.tar", [(row, body)]).sample_offsets

    with closing(BodyReader(cache)) as bodies:
        sizes = [len(part) for part in bodies.parts(row)]
        assert sum(sizes) == len(body) and max(sizes) < len(body) / 4
        with pytest.raises(DamagedSampleError, match="fails its checksum"):
            write_shard(cache / "shards/1.tar", [(row, bodies.parts(row | {"sample_crc": 1}))])
    assert [entry.base_name for entry in (cache / "shards").list()] == ["0.tar"]
