"""Whole sample bodies, read from their shards and checked, for copying without decoding."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from ..manifests.storage import Location
from .sample_reader import DamagedSampleError
from .shard import SHARDS_FOLDER


def read_bodies(cache: Location, rows: Sequence[dict[str, Any]]) -> Iterator[memoryview]:
    """The body of each manifest row, valid until the next is read. Neighbours in one shard share an open file."""
    buffer = memoryview(np.empty(max(row["sample_bytes"] for row in rows), np.uint8).data)
    for name, run in itertools.groupby(rows, lambda row: row["shard"]):
        shard = cache / SHARDS_FOLDER / name
        of_shard = list(run)
        try:
            file = shard.open()
        except FileNotFoundError:
            raise DamagedSampleError(of_shard[0]["key"], f"{shard} is missing") from None
        with file:
            size = file.size()
            for row in of_shard:
                body = buffer[: row["sample_bytes"]]
                if row["sample_offset"] + len(body) > size:
                    raise DamagedSampleError(row["key"], f"{shard} is cut short")
                file.seek(row["sample_offset"])
                if file.readinto(body) != len(body):
                    raise OSError(f"storage cut a read of {shard} short")
                if crc32(body) != row["sample_crc"]:
                    raise DamagedSampleError(row["key"], "it fails its checksum")
                yield body
