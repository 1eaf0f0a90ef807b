"""Reading whole samples from a cache."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ..manifests.errors import AvshardsError
from ..manifests.protocols import select
from ..manifests.settings import settings_from
from ..manifests.storage import Location, Place
from ..manifests.store import read_manifest, read_record
from .sample_reader import SampleReader
from .sample_writer import FaceState
from .settings import PreprocessSettings
from .shard import SHARDS_FOLDER

if TYPE_CHECKING:
    from webdataset import FluidWrapper


@dataclass(frozen=True)
class Sample:
    """One face of one video, over all T frames. Coordinates are pixels of the frame as displayed."""

    key: str
    frames: np.ndarray  # uint8 RGB [T, size, size, 3]; black where the face is not visible
    times_s: np.ndarray  # [T], 0 at the first frame
    face_boxes: np.ndarray  # [T, 4], x0 y0 x1 y1; NaN where the face is not visible
    landmarks: np.ndarray  # [T, 5, 2]
    scores: np.ndarray  # [T]
    crop_transforms: np.ndarray  # [T, 2, 3], from a point of the crop to the frame
    visible: np.ndarray  # bool [T]: detected, or bridged across a short gap
    detected: np.ndarray  # bool [T]
    waveform: np.ndarray  # mono float32 [S], sample 0 at time 0; empty without audio
    sample_rate: int | None
    mel: np.ndarray  # float32 [64, columns]


class Cache:
    def __init__(self, location: Location) -> None:
        self.location = location
        self.record = read_record(location)
        self.manifest: pa.Table = read_manifest(location)
        self.settings = settings_from(PreprocessSettings, self.record.settings or {})

    def read(self, key: str, *, track: int = 0) -> Sample:
        """The main face of a video; `track=1` is the next."""
        with self.reader(key, track=track) as (row, reader):
            geometry = reader.geometry()
            return Sample(
                key=key,
                frames=reader.frames(range(len(reader.times_s)), track=track),
                times_s=reader.times_s,
                visible=reader.states[track] != FaceState.ABSENT,
                detected=reader.states[track] == FaceState.DETECTED,
                waveform=reader.waveform(0, reader.num_samples),
                sample_rate=row["sample_rate"],
                mel=reader.mel(0, reader.num_columns),
                **{name: geometry[name][track] for name in ("face_boxes", "landmarks", "scores", "crop_transforms")},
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
        with (self.location / SHARDS_FOLDER / row["shard"]).open() as file:
            reader = SampleReader(
                key,
                lambda start, size: file.read_at(size, row["sample_offset"] + start),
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


def open_cache(cache: Place) -> Cache:
    """Open a local or `s3://` cache for reading. Nothing is written, so many jobs can share it."""
    return Cache(Location.of(cache))
