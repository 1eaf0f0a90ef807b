"""Finding a sample that a build has moved to another shard since a reader took its row from the manifest."""

import bisect
import functools
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import AvshardsError
from ...core.storage import Location
from ...manifests.store import read_manifest
from .sample_reader import DamagedSampleError
from .shard import SHARDS_FOLDER

T = TypeVar("T")

# What `SampleFollower` needs of a row.
FOLLOWED_COLUMNS = ("key", "shard", "sample_offset", "sample_crc")


@dataclass(frozen=True)
class _Address:
    shard: str
    offset: int


class SampleFollower:
    """Reads a cache's samples wherever they lie now. Threads may share it, and it may be forked or pickled.

    A build that corrects a label copies the shard under a new name, saves the manifest, and then removes the old one.
    The sample's bytes stay the same, so a reader can go on in the middle of one.
    """

    def __init__(self, cache: Location) -> None:
        self._cache = cache
        self._shards = cache / SHARDS_FOLDER
        self._moved: dict[str, _Address] = {}  # by key
        self._latest: pa.Table | None = None  # the stored samples in order of key, once a shard has gone

    def read(self, row: Mapping[str, Any], read_at: Callable[[Location, int], T]) -> T:
        """What `read_at(shard, offset)` returns for the place of the row's body."""
        address = self._moved.get(row["key"]) or _Address(row["shard"], row["sample_offset"])
        while True:
            shard = Location(f"{self._shards}/{address.shard}")
            try:
                return read_at(shard, address.offset)
            except FileNotFoundError:
                pass
            except OSError:
                if shard.exists():  # S3 and NFS have other errors for a file that goes while it is open
                    raise

            new_address = self._find(row, gone=address)
            if new_address is None:
                raise DamagedSampleError(row["key"], f"{shard} is missing")
            address = new_address
            self._moved[row["key"]] = address

    def _find(self, row: Mapping[str, Any], *, gone: _Address) -> _Address | None:
        """Where else the manifest has the sample. One reading of it serves all the samples that moved together."""
        with _lock_of(os.getpid()):
            stored = self._stored(row["key"])
            if stored is None or stored["shard"] == gone.shard or stored["sample_crc"] != row["sample_crc"]:
                try:
                    manifest = read_manifest(self._cache, columns=list(FOLLOWED_COLUMNS))
                except AvshardsError:
                    return None
                self._latest = manifest.filter(pc.field("shard").is_valid()).sort_by("key").combine_chunks()
                stored = self._stored(row["key"])

        if stored is None or stored["shard"] == gone.shard:
            return None
        if stored["sample_crc"] != row["sample_crc"]:
            raise AvshardsError(
                f"Sample {row['key']} was made anew after {self._cache} was opened; open it again, or start again."
            )
        return _Address(stored["shard"], stored["sample_offset"])

    def _stored(self, key: str) -> dict[str, Any] | None:
        if self._latest is None:
            return None
        position = bisect.bisect_left(self._latest["key"], key, key=str)
        rows = self._latest.slice(position, 1).to_pylist()
        return rows[0] if rows and rows[0]["key"] == key else None


@functools.cache
def _lock_of(process_id: int) -> threading.Lock:
    """One for each process, since a forked child would find its parent's held for ever."""
    return threading.Lock()
