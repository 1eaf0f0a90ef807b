"""Ranged reads of samples from one cache's shards, local or on S3, by many threads at once."""

import functools
import os
import threading
from collections import defaultdict

import pyarrow as pa

from ...core.errors import AvshardsError
from ...core.storage import Location, with_retries
from ...manifests.rows import ManifestRow
from ...pipeline.shards.cache import Cache
from ...pipeline.shards.following import SampleFollower
from ...pipeline.shards.sample_reader import DamagedSampleError


class _OpenObjects:
    """Shards on S3, each opened once in a process: opening costs a request, and an open one holds no connection."""

    def __init__(self) -> None:
        # By process id and address, since an open object does not survive a fork.
        self._files: dict[tuple[int, str], pa.NativeFile] = {}
        self._locks: defaultdict[tuple[int, str], threading.Lock] = defaultdict(threading.Lock)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Pickle as an empty one, since locks and open files stay with their process."""
        return _OpenObjects, ()

    def get(self, shard: Location) -> pa.NativeFile:
        name = (os.getpid(), shard.uri)
        with self._locks[name]:
            if name not in self._files:
                self._files[name] = shard.open()
            return self._files[name]


class Source:
    """What reading needs of a cache. It leaves out the manifest, which a loader then need not keep or pickle."""

    def __init__(self, cache: Cache) -> None:
        self.location = cache.location
        self.crop_size = cache.settings.crop_size
        self.follower = SampleFollower(cache.location)
        self._objects = _OpenObjects()

    def open(self, shard: Location) -> pa.NativeFile:
        """Open a shard. A local one is opened anew each time, since a cache may have more than a process may hold."""
        if shard.is_s3:
            return self._objects.get(shard)
        return pa.OSFile(shard.path)


class SampleBytes:
    """The body of one row's sample, for one thread. A local shard stays open as long as this object lives."""

    def __init__(self, source: Source, row: ManifestRow) -> None:
        self._source = source
        self._row = row
        self._files: dict[Location, pa.NativeFile] = {}  # more than one only if the sample moves

    def fetch(self, start: int, size: int) -> bytes:
        """Read `size` bytes from `start` in the body, with retries, wherever the sample lies now."""
        read_at = functools.partial(self._read_at, start=start, size=size)
        try:
            return with_retries(lambda: self._source.follower.read(self._row, read_at))
        except OSError as error:
            cause = " ".join(str(error).split())
            message = f"Cannot read sample {self._row['key']} from {self._source.location}: {cause}"
            raise AvshardsError(message) from error

    def _read_at(self, shard: Location, body_offset: int, *, start: int, size: int) -> bytes:
        if shard not in self._files:
            self._files[shard] = self._source.open(shard)
        file = self._files[shard]
        offset = body_offset + start
        if offset + size > file.size():
            raise DamagedSampleError(self._row["key"], f"{shard} is cut short")
        return file.read_at(size, offset)
