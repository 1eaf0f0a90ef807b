"""A shard: a plain WebDataset tar of samples, each a small JSON of labels followed by its body."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from zlib_ng.zlib_ng import crc32

from ...core.storage import Location
from ..spool import IN_MEMORY_BYTES
from .sample_writer import BLOCK, tar_framing

SHARDS_FOLDER = "shards"
# What a reader without the manifest needs. The split is not among them, since it changes without touching a shard.
LABEL_COLUMNS = ("path", "label", "video_fake", "audio_fake", "method", "identity", "identities", "sample_rate")
TRAILER = bytes(2 * BLOCK)

# A body in memory, or its parts in order.
Body = bytes | memoryview | Iterable[bytes | memoryview]


@dataclass(frozen=True)
class WrittenShard:
    size: int
    crc: int
    sample_offsets: list[int]  # of each body


def write_shard(target: Location, samples: Sequence[tuple[Mapping[str, Any], Body]]) -> WrittenShard:
    """Write (manifest row, body) pairs. The shard appears whole or not at all."""
    size, crc, offsets = 0, 0, []
    with target.create(large=any(is_long(row) for row, _ in samples)) as stream:

        def write(content: bytes | memoryview) -> None:
            nonlocal size, crc
            stream.write(content)
            size, crc = size + len(content), crc32(content, crc)

        for row, body in samples:
            write(labels_member(row))
            offsets.append(size)
            for part in [body] if isinstance(body, bytes | memoryview) else body:
                write(part)
        write(TRAILER)
    return WrittenShard(size, crc, offsets)


def is_long(row: Mapping[str, Any]) -> bool:
    """Whether a row's sample is too large to be held in memory."""
    return row.get("sample_bytes", 0) > IN_MEMORY_BYTES


def labels_json(row: Mapping[str, Any]) -> bytes:
    return json.dumps({name: row.get(name) for name in LABEL_COLUMNS}).encode()


def labels_member(row: Mapping[str, Any]) -> bytes:
    """The bytes that come before a sample's body."""
    labels = labels_json(row)
    header, padding = tar_framing(f"{row['key']}.json", len(labels))
    return header + labels + padding
