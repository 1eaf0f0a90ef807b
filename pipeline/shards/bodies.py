"""Whole sample bodies, read from their shards and checked, for copying without decoding."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from ...core.storage import Location
from .following import SampleFollower
from .sample_reader import DamagedSampleError


def read_bodies(
    cache: Location, rows: Sequence[dict[str, Any]], follower: SampleFollower | None = None
) -> Iterator[memoryview]:
    """The body of each manifest row, valid until the next is read. Neighbours in one shard share an open file.

    A caller that comes again gives its own `follower`, which remembers the samples that have moved.
    """
    follower = follower or SampleFollower(cache)
    buffer = memoryview(np.empty(max(row["sample_bytes"] for row in rows), np.uint8).data)
    with ExitStack() as open_file:

        @functools.lru_cache(1)
        def file_of(shard: Location) -> pa.NativeFile:
            file = shard.open()
            open_file.close()
            return open_file.enter_context(file)

        def read_body(row: dict[str, Any], shard: Location, offset: int) -> memoryview:
            file = file_of(shard)
            body = buffer[: row["sample_bytes"]]
            if offset + len(body) > file.size():
                raise DamagedSampleError(row["key"], f"{shard} is cut short")
            file.seek(offset)
            if file.readinto(body) != len(body):
                raise OSError(f"storage cut a read of {shard} short")
            if crc32(body) != row["sample_crc"]:
                raise DamagedSampleError(row["key"], "it fails its checksum")
            return body

        for row in rows:
            yield follower.read(row, functools.partial(read_body, row))
