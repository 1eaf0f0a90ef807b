"""Sample bodies, read from their shards and checked, for copying without decoding."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np
import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from ...core.storage import Location
from ...manifests.rows import ManifestRow
from .following import SampleFollower
from .sample_reader import DamagedSampleError

# An ordinary clip is one read, which on S3 is one request.
_PART_BYTES = 16 * 2**20


class BodyReader:
    """Reads bodies of any size through one small buffer. Neighbours in one shard share an open file, until `close`.

    Args:
        cache: The cache's folder.
        follower: Finds the samples that a build has moved. A caller that makes many readers gives them all one, which
            remembers the new places.
    """

    def __init__(self, cache: Location, follower: SampleFollower | None = None) -> None:
        self._follower = follower or SampleFollower(cache)
        self._buffer = np.empty(0, np.uint8)
        self._shard: Location | None = None
        self._file: pa.NativeFile | None = None

    def parts(self, row: Mapping[str, Any]) -> Iterator[memoryview]:
        """The body of a manifest row's sample, in order. Each part is valid only until the next is asked for.

        Raises:
            DamagedSampleError: The body is missing, cut short or wrong. Its checksum is known only after the last
                part, so nothing made of the parts may be published before the iterator has ended.
        """
        crc = 0
        for start in range(0, row["sample_bytes"], _PART_BYTES):
            read_part = functools.partial(self._read_part, row, start)
            part = self._follower.read(cast(ManifestRow, row), read_part)
            crc = crc32(part, crc)
            yield part
        if crc != row["sample_crc"]:
            raise DamagedSampleError(row["key"], "it fails its checksum")

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file = None
        self._shard = None

    def _read_part(self, row: Mapping[str, Any], start: int, shard: Location, body_offset: int) -> memoryview:
        """The part from byte `start` of the row's body, which lies at `body_offset` in `shard`."""
        file = self._opened(shard)
        if body_offset + row["sample_bytes"] > file.size():
            raise DamagedSampleError(row["key"], f"{shard} is cut short")

        size = min(_PART_BYTES, row["sample_bytes"] - start)
        if size > len(self._buffer):
            self._buffer = np.empty(size, np.uint8)
        part = self._buffer.data[:size]
        file.seek(body_offset + start)
        if file.readinto(part) != size:
            raise OSError(f"storage cut a read of {shard} short")
        return part

    def _opened(self, shard: Location) -> pa.NativeFile:
        if self._file is None or shard != self._shard:
            self.close()
            self._file = shard.open()
            self._shard = shard
        return self._file


def crc_of_span(file: pa.NativeFile, offset: int, size: int) -> int:
    """The CRC-32 of `size` bytes from `offset` in a shard, read a part at a time. OSError if fewer are there."""
    crc = 0
    for start in range(0, size, _PART_BYTES):
        part_bytes = min(_PART_BYTES, size - start)
        part = file.read_at(part_bytes, offset + start)
        if len(part) != part_bytes:
            raise OSError("storage cut a read of a shard short")
        crc = crc32(part, crc)
    return crc
