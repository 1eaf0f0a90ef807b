"""Reading whole samples from a cache."""

import functools
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ...core.errors import AvshardsError
from ...core.free_memory import free_bytes
from ...core.settings import settings_from
from ...core.storage import Location, Place
from ...manifests.protocols import select
from ...manifests.store import read_manifest, read_record
from ..media.mel import HOP
from ..settings import PreprocessSettings
from .following import SampleFollower
from .sample_reader import SampleReader
from .sample_writer import FaceState

if TYPE_CHECKING:
    from webdataset import FluidWrapper

_GEOMETRY = ("face_boxes", "landmarks", "scores", "crop_transforms")
# Their encoded bytes are held beside the pixels: some tens of megabytes at most, at five requests to S3.
_FRAMES_AT_A_TIME = 500
# Less is not worth asking the system about, which takes as long as decoding a frame.
_SURELY_FREE_BYTES = 100_000_000


@dataclass(frozen=True)
class Sample:
    """One face of one video, over the T frames that were read. Coordinates are pixels of the frame as displayed."""

    key: str
    frames: np.ndarray  # uint8 RGB [T, size, size, 3]; black where the face is not visible
    times_s: np.ndarray  # [T], 0 at the video's first frame
    face_boxes: np.ndarray  # [T, 4], x0 y0 x1 y1; NaN where the face is not visible
    landmarks: np.ndarray  # [T, 5, 2]
    scores: np.ndarray  # [T]
    crop_transforms: np.ndarray  # [T, 2, 3], from a point of the crop to the frame
    visible: np.ndarray  # bool [T]: detected, or bridged across a short gap
    detected: np.ndarray  # bool [T]
    waveform: np.ndarray  # mono float32 [S], sample 0 at `sound_start_s`; empty without audio
    sample_rate: int | None
    mel: np.ndarray  # float32 [64, columns]
    sound_start_s: float = 0.0  # the time of the first sample and of the first column


class Cache:
    def __init__(self, location: Location) -> None:
        self.location = location
        self.record = read_record(location)
        self.manifest: pa.Table = read_manifest(location)
        self.settings = settings_from(PreprocessSettings, self.record.settings or {})
        self._follower = SampleFollower(location)

    def read(self, key: str, *, track: int = 0, frames: range | None = None) -> Sample:
        """One face of a video, with its sound.

        Args:
            key: As in the manifest.
            track: 0 is the main face, and 1 the next.
            frames: The frames to read, such as `range(100, 200)`, with the sound of their span. By default all.
        """
        with self.reader(key, track=track) as (row, reader):
            count = len(reader.times_s)
            if frames is None:
                frames = range(count)
            if not isinstance(frames, range) or not frames or frames.step < 0 or frames[0] < 0 or frames[-1] >= count:
                raise AvshardsError(f"frames is {frames!r}; for {row['path']}, give a range within range({count}).")

            chosen = slice(frames[0], frames[-1] + 1, frames.step)
            pixels = _read_frames(reader, frames, track)
            geometry = reader.geometry()
            states = reader.states[track, chosen]
            sample_rate = row["sample_rate"]
            columns = _columns_of(reader, frames, sample_rate or 0)
            return Sample(
                key=key,
                frames=pixels,
                times_s=reader.times_s[chosen],
                visible=states != FaceState.ABSENT,
                detected=states == FaceState.DETECTED,
                waveform=reader.waveform(columns.start * HOP, columns.stop * HOP),
                sample_rate=sample_rate,
                mel=reader.mel(columns.start, columns.stop),
                sound_start_s=columns.start * HOP / sample_rate if sample_rate else 0.0,
                **{name: geometry[name][track, chosen] for name in _GEOMETRY},
            )

    @contextmanager
    def reader(self, key: str, *, track: int = 0) -> Iterator[tuple[dict[str, Any], SampleReader]]:
        """A video's row, and a reader for parts of its sample, which must have `track`."""
        if key not in self._positions:
            raise AvshardsError(f"{self.location} has no video with the key {key!r}; see the manifest's key column.")
        (row,) = self.manifest.slice(self._positions[key], 1).to_pylist()
        if row["status"] != "ok":
            raise AvshardsError(f"{row['path']} has no stored sample: its status is {row['status']}.")
        if not 0 <= track < row["num_tracks"]:
            raise AvshardsError(f"{row['path']} has tracks 0 to {row['num_tracks'] - 1}, not {track}.")
        with ExitStack() as open_files:
            file_of = functools.cache(lambda shard: open_files.enter_context(shard.open()))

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
        """A webdataset pipeline of whole, undecoded samples, dealt over the ranks and a `DataLoader`'s workers.

        A sample's `json` holds its labels and its `split` as this manifest has them.

        Args:
            split: train, val or test. By default every stored video.
            protocol: Narrows the split, as in `clip_loader`.
            where: An SQL condition on the manifest's columns.
            train: Shuffle each pass, and give all ranks equally many samples. By default, whether `split` is train.
            rank: With `world_size`, this process's share. By default that in torchrun's or torch's process group.
            world_size: The number of ranks.
        """
        from .streaming import stream_samples  # webdataset imports torch

        rows = select(self.manifest, split=split, protocol=protocol, where=where)
        if train is None:
            train = split == "train"
        return stream_samples(self.location, rows, train=train, rank=rank, world_size=world_size)

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {key: position for position, key in enumerate(self.manifest["key"].to_pylist())}


def _read_frames(reader: SampleReader, frames: range, track: int) -> np.ndarray:
    pixels = _room_for(len(frames), reader)
    for start in range(0, len(frames), _FRAMES_AT_A_TIME):
        part = slice(start, start + _FRAMES_AT_A_TIME)
        reader.frames(frames[part], track=track, out=pixels[part])
    return pixels


def _room_for(count: int, reader: SampleReader) -> np.ndarray:
    """An array for `count` frames. Linux would grant one that is too large, and kill the process as it fills."""
    shape = (count, reader.crop_size, reader.crop_size, 3)
    needed_bytes = math.prod(shape)
    if needed_bytes <= _SURELY_FREE_BYTES or needed_bytes <= free_bytes():
        with suppress(MemoryError):
            return np.empty(shape, np.uint8)
    raise AvshardsError(
        f"{count:,} frames of {reader.key} take {needed_bytes / 1e9:,.1f} GB, which is more memory than is free; "
        "read fewer at a time, with frames=range(start, stop)."
    )


def _columns_of(reader: SampleReader, frames: range, sample_rate: int) -> range:
    """The mel columns from the first of `frames` to the end of the last. The video's last frame has all the rest."""
    columns_per_s = sample_rate / HOP
    start = round(reader.times_s[frames[0]] * columns_per_s)
    following = frames[-1] + 1
    if following == len(reader.times_s):
        return range(start, max(reader.num_columns, math.ceil(reader.num_samples / HOP)))
    return range(start, round(reader.times_s[following] * columns_per_s))


def open_cache(cache: Place) -> Cache:
    """Open a local or `s3://` cache for reading. Nothing is written, so many jobs can share it."""
    return Cache(Location.of(cache))
