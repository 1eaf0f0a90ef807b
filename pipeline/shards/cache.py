"""A cache opened for reading: one video as arrays, a reader for parts of it, or a stream of many."""

import functools
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ...core.errors import AvshardsError
from ...core.free_memory import free_bytes
from ...core.settings import settings_from
from ...core.storage import Location, Place
from ...manifests.protocols import select
from ...manifests.rows import ManifestRow
from ...manifests.schema import Split, Status
from ...manifests.store import read_manifest, read_record
from ..media.mel import HOP
from ..settings import PreprocessSettings
from .following import SampleFollower
from .sample_reader import SampleReader
from .sample_writer import FaceState

if TYPE_CHECKING:
    from webdataset import FluidWrapper

# Frames whose encoded bytes are held beside the pixels: some tens of megabytes at most, at five requests to S3.
_FRAMES_AT_A_TIME = 500
# Up to this size, frames are read without asking how much memory is free, which takes as long as decoding one.
_SURELY_FREE_BYTES = 100_000_000


@dataclass(frozen=True)
class Sample:
    """One face of one video, over the T frames that were read. Coordinates are pixels of the frame as displayed."""

    key: str
    frames: np.ndarray  # uint8 RGB [T, size, size, 3]; black where the face is not visible
    times_s: np.ndarray  # [T], 0 at the video's first frame
    face_boxes: np.ndarray  # [T, 4], x0 y0 x1 y1; NaN where the face is not visible
    landmarks: np.ndarray  # [T, 5, 2], x y of the eyes, the nose and the corners of the mouth
    scores: np.ndarray  # [T], the face detector's
    crop_transforms: np.ndarray  # [T, 2, 3], from a point of the crop to the frame
    visible: np.ndarray  # bool [T]: detected, or bridged across a short gap
    detected: np.ndarray  # bool [T]
    waveform: np.ndarray  # mono float32 [S], sample 0 at `sound_start_s`; empty without audio
    sample_rate: int | None
    mel: np.ndarray  # float32 [64, columns]
    sound_start_s: float = 0.0  # the time of the first sample and of the first column


class Cache:
    """A cache as it was when `open_cache` opened it.

    Attributes:
        location: Its folder or `s3://` address.
        record: Where its videos came from, and how it was built.
        manifest: A table with one row for each video.
        settings: Those that its samples were made with.
    """

    def __init__(self, location: Location) -> None:
        self.location = location
        self.record = read_record(location)
        self.manifest: pa.Table = read_manifest(location)
        self.settings = settings_from(PreprocessSettings, self.record.settings or {})
        self._follower = SampleFollower(location)

    def read(self, key: str, *, track: int = 0, frames: range | None = None) -> Sample:
        """Read one face of a video, with its sound.

        Args:
            key: As in the manifest.
            track: 0 is the main face, and 1 the next.
            frames: The frames to read, such as `range(100, 200)`, with the sound of their span. By default all.

        Returns:
            The frames, where the face is in them, and the sound.

        Raises:
            AvshardsError: There is no such sample, track or frame; the frames do not fit in memory; or the sample is
                damaged.
        """
        with self.reader(key, track=track) as (row, reader):
            count = len(reader.times_s)
            if frames is None:
                frames = range(count)
            if not _is_ascending_range_within(frames, count):
                raise AvshardsError(f"frames is {frames!r}; for {row['path']}, give a range within range({count}).")
            return _read_sample(reader, frames, track, row["sample_rate"])

    @contextmanager
    def reader(self, key: str, *, track: int = 0) -> Iterator[tuple[ManifestRow, SampleReader]]:
        """Open a video's sample, to read parts of it within a `with` block.

        Args:
            key: As in the manifest.
            track: A face that the sample must have.

        Yields:
            The video's row, and a reader of its sample.

        Raises:
            AvshardsError: There is no such sample or track, or the sample is damaged.
        """
        row = self._row_with_sample(key, track)
        with ExitStack() as open_files:

            @functools.cache
            def file_of(shard: Location) -> pa.NativeFile:
                return open_files.enter_context(shard.open())

            def fetch(start: int, size: int) -> bytes:
                return self._follower.read(row, lambda shard, offset: file_of(shard).read_at(size, offset + start))

            reader = SampleReader(
                key,
                fetch,
                index_bytes=row["index_bytes"],
                index_crc=row["index_crc"],
                crop_size=self.settings.crop_size,
            )
            yield row, reader

    def webdataset(
        self,
        *,
        split: str | None = None,
        protocol: str = "standard",
        where: str | None = None,
        train: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> "FluidWrapper":
        """Stream whole, undecoded samples, shared out among the ranks and a `DataLoader`'s workers.

        A sample's `json` holds its labels and its `split` as this manifest has them.

        Args:
            split: train, val or test. By default every stored video.
            protocol: Narrows the split, as in `clip_loader`.
            where: An SQL condition on the manifest's columns.
            train: Shuffle each pass, and give all ranks equally many samples. By default, whether `split` is train.
            rank: With `world_size`, this process's share. By default that in torchrun's or torch's process group.
            world_size: The number of ranks.

        Returns:
            A webdataset pipeline, to which `.decode()`, `.map()` and the like can be added.

        Raises:
            AvshardsError: None of the chosen videos has a sample, or `rank` and `world_size` do not fit together.
        """
        from .streaming import stream_samples  # webdataset imports torch

        rows = select(self.manifest, split=split, protocol=protocol, where=where)
        if train is None:
            train = split == Split.TRAIN
        return stream_samples(self.location, rows, train=train, rank=rank, world_size=world_size)

    def _row_with_sample(self, key: str, track: int) -> ManifestRow:
        if key not in self._row_numbers:
            raise AvshardsError(f"{self.location} has no video with the key {key!r}; see the manifest's key column.")
        (row,) = self.manifest.slice(self._row_numbers[key], 1).to_pylist()
        if row["status"] != Status.OK:
            raise AvshardsError(f"{row['path']} has no stored sample: its status is {row['status']}.")
        if not 0 <= track < row["num_tracks"]:
            raise AvshardsError(f"{row['path']} has tracks 0 to {row['num_tracks'] - 1}, not {track}.")
        return row

    @functools.cached_property
    def _row_numbers(self) -> dict[str, int]:
        return {key: number for number, key in enumerate(self.manifest["key"].to_pylist())}


def open_cache(cache: Place) -> Cache:
    """Open a cache for reading. Nothing is written, so many jobs can share it.

    Args:
        cache: A folder or an `s3://` address.

    Returns:
        The cache, with its manifest as it is now.

    Raises:
        AvshardsError: There is no cache there that this version can read.
    """
    return Cache(Location.of(cache))


def _is_ascending_range_within(frames: object, count: int) -> bool:
    """Whether `frames` is a range that holds some of the numbers from 0 to `count - 1`, in order, and no others."""
    if not isinstance(frames, range) or len(frames) == 0:
        return False
    return frames.step > 0 and frames[0] >= 0 and frames[-1] < count


def _read_sample(reader: SampleReader, frames: range, track: int, sample_rate: int | None) -> Sample:
    pixels = _read_frames(reader, frames, track)
    geometry = reader.geometry()
    chosen = slice(frames[0], frames[-1] + 1, frames.step)
    states = reader.states[track, chosen]

    columns = _mel_columns_of(reader, frames, sample_rate or 0)
    samples = range(columns.start * HOP, columns.stop * HOP)
    return Sample(
        key=reader.key,
        frames=pixels,
        times_s=reader.times_s[chosen],
        face_boxes=geometry["face_boxes"][track, chosen],
        landmarks=geometry["landmarks"][track, chosen],
        scores=geometry["scores"][track, chosen],
        crop_transforms=geometry["crop_transforms"][track, chosen],
        visible=states != FaceState.ABSENT,
        detected=states == FaceState.DETECTED,
        waveform=reader.waveform(samples.start, samples.stop),
        sample_rate=sample_rate,
        mel=reader.mel(columns.start, columns.stop),
        sound_start_s=samples.start / sample_rate if sample_rate else 0.0,
    )


def _read_frames(reader: SampleReader, frames: range, track: int) -> np.ndarray:
    pixels = _allocate_frames(reader, len(frames))
    for start in range(0, len(frames), _FRAMES_AT_A_TIME):
        part = slice(start, start + _FRAMES_AT_A_TIME)
        reader.decode_frames_into(pixels[part], frames[part], track=track)
    return pixels


def _allocate_frames(reader: SampleReader, count: int) -> np.ndarray:
    """An array for `count` frames, or an error. Linux would grant one too large, and kill the process as it fills."""
    shape = (count, reader.crop_size, reader.crop_size, 3)
    needed_bytes = math.prod(shape)
    if needed_bytes <= _SURELY_FREE_BYTES or needed_bytes <= free_bytes():
        with suppress(MemoryError):
            return np.empty(shape, np.uint8)
    raise AvshardsError(
        f"{count:,} frames of {reader.key} take {needed_bytes / 1e9:,.1f} GB, which is more memory than is free; "
        "read fewer at a time, with frames=range(start, stop)."
    )


def _mel_columns_of(reader: SampleReader, frames: range, sample_rate: int) -> range:
    """The mel columns from the first of `frames` to the end of the last. The video's last frame has all the rest."""
    columns_per_s = sample_rate / HOP
    start = round(reader.times_s[frames[0]] * columns_per_s)
    next_frame = frames[-1] + 1
    if next_frame < len(reader.times_s):
        stop = round(reader.times_s[next_frame] * columns_per_s)
    else:
        stop = max(reader.num_columns, math.ceil(reader.num_samples / HOP))
    return range(start, stop)
