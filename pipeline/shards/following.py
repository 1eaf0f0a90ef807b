"""Finding a sample that a build has moved to another shard since a reader took its row from the manifest.

A build that corrects a label copies the shard under a new name, saves the manifest, and then removes the old shard. So
a reader that finds its shard gone can learn the sample's new place from the manifest. The sample's bytes stay the same,
so the reader can go on in the middle of one; a checksum that differs tells that it is no longer the same sample.
"""

import bisect
import functools
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import AvshardsError
from ...core.storage import Location
from ...manifests.rows import ManifestRow
from ...manifests.store import read_manifest
from .sample_reader import DamagedSampleError
from .shard import SHARDS_FOLDER

T = TypeVar("T")

# What `SampleFollower` needs of a row.
FOLLOWED_COLUMNS = ("key", "shard", "sample_offset", "sample_crc")


@dataclass(frozen=True)
class _Address:
    """Where a sample's body starts."""

    shard: str
    offset: int


class SampleFollower:
    """Reads a cache's samples wherever they lie now. Threads may share it, and it may be forked or pickled."""

    def __init__(self, cache: Location) -> None:
        self._cache = cache
        self._shards = cache / SHARDS_FOLDER
        self._moved: dict[str, _Address] = {}  # by key
        # The rows that have a sample, in order of key. The manifest is not read until a shard has gone.
        self._latest_rows: pa.Table | None = None

    def read(self, row: ManifestRow, read_at: Callable[[Location, int], T]) -> T:
        """Call `read_at` on the place of a row's body, and again on its new place whenever that shard has gone.

        Args:
            row: Holds `FOLLOWED_COLUMNS`, and may be out of date.
            read_at: Takes a shard and the body's offset in it.

        Returns:
            What `read_at` returns.

        Raises:
            DamagedSampleError: The shard has gone, and the manifest names no other.
            AvshardsError: The manifest now has another sample for this video.
        """
        key = row["key"]
        address = self._moved.get(key) or _Address(row["shard"], row["sample_offset"])
        while True:
            shard = Location(f"{self._shards}/{address.shard}")
            try:
                return read_at(shard, address.offset)
            except OSError as error:
                # S3 and NFS have other errors than this one for a file that goes while it is open.
                if not isinstance(error, FileNotFoundError) and shard.exists():
                    raise

            new_address = self._new_address(row, gone_shard=address.shard)
            if new_address is None:
                raise DamagedSampleError(key, f"{shard} is missing")
            address = new_address
            self._moved[key] = address

    def _new_address(self, row: ManifestRow, *, gone_shard: str) -> _Address | None:
        """Where else the manifest has the sample, if anywhere."""
        latest = self._latest_row(row, gone_shard=gone_shard)
        if latest is None or latest["shard"] == gone_shard:
            return None
        if latest["sample_crc"] != row["sample_crc"]:
            raise AvshardsError(
                f"Sample {row['key']} was made anew after {self._cache} was opened; open it again, or start again."
            )
        return _Address(latest["shard"], latest["sample_offset"])

    def _latest_row(self, row: ManifestRow, *, gone_shard: str) -> ManifestRow | None:
        """The video's row in the manifest, which is read again unless the last reading tells where the sample went.

        So one reading serves all the samples that moved together.
        """
        with _lock_of(os.getpid()):
            known = self._look_up(row["key"])
            if known is not None and known["shard"] != gone_shard and known["sample_crc"] == row["sample_crc"]:
                return known
            try:
                manifest = read_manifest(self._cache, columns=list(FOLLOWED_COLUMNS))
            except AvshardsError:
                return None
            with_sample = manifest.filter(pc.field("shard").is_valid())
            self._latest_rows = with_sample.sort_by("key").combine_chunks()
            return self._look_up(row["key"])

    def _look_up(self, key: str) -> ManifestRow | None:
        """A video's row in the last reading of the manifest."""
        if self._latest_rows is None:
            return None
        position = bisect.bisect_left(self._latest_rows["key"], key, key=str)
        if position == len(self._latest_rows):
            return None
        (row,) = self._latest_rows.slice(position, 1).to_pylist()
        return row if row["key"] == key else None


@functools.cache
def _lock_of(process_id: int) -> threading.Lock:
    """A lock for each process, since a forked child would find its parent's held for ever."""
    return threading.Lock()
