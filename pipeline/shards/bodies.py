"""Sample bodies, read from their shards and checked, for copying without decoding."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from ...core.storage import Location
from .following import SampleFollower
from .sample_reader import DamagedSampleError

# An ordinary clip is one read, which on S3 is one request.
_PART_BYTES = 16 * 2**20


class BodyReader:
    """Holds a part of one body at a time. Neighbours in one shard share an open file, until `close`.

    A caller that comes again gives its own `follower`, which remembers the samples that have moved.
    """

    def __init__(self, cache: Location, follower: SampleFollower | None = None) -> None:
        self._follower = follower or SampleFollower(cache)
        self._buffer = np.empty(0, np.uint8)
        self._shard: Location | None = None
        self._file: pa.NativeFile | None = None

    def parts(self, row: Mapping[str, Any]) -> Iterator[memoryview]:
        """A manifest row's body, each part valid until the next. Damage raises, at the latest after the last."""
        crc = 0
        for start in range(0, row["sample_bytes"], _PART_BYTES):
            part = self._follower.read(row, functools.partial(self._read_part, row, start))
            crc = crc32(part, crc)
            yield part
        if crc != row["sample_crc"]:
            raise DamagedSampleError(row["key"], "it fails its checksum")

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._shard = self._file = None

    def _read_part(self, row: Mapping[str, Any], start: int, shard: Location, offset: int) -> memoryview:
        if self._file is None or shard != self._shard:
            self.close()
            self._file = shard.open()
            self._shard = shard
        if offset + row["sample_bytes"] > self._file.size():
            raise DamagedSampleError(row["key"], f"{shard} is cut short")

        size = min(_PART_BYTES, row["sample_bytes"] - start)
        if size > len(self._buffer):
            self._buffer = np.empty(size, np.uint8)
        part = self._buffer.data[:size]
        self._file.seek(offset + start)
        if self._file.readinto(part) != size:
            raise OSError(f"storage cut a read of {shard} short")
        return part


def crc_of_span(file: pa.NativeFile, offset: int, size: int) -> int:
    """The CRC-32 of `size` bytes of a shard, which are read a part at a time."""
    crc = 0
    for start in range(0, size, _PART_BYTES):
        wanted = min(_PART_BYTES, size - start)
        part = file.read_at(wanted, offset + start)
        if len(part) != wanted:
            raise OSError("storage cut a read of a shard short")
        crc = crc32(part, crc)
    return crc
