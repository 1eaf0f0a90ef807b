"""Writing a shard: a plain WebDataset tar of samples, each a small JSON of labels followed by its body."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from ...core.spool import IN_MEMORY_BYTES
from ...core.storage import Location
from .sample_writer import BLOCK, tar_framing

SHARDS_FOLDER = "shards"
# What a reader without the manifest needs. The split is not among them, since it changes without touching a shard.
LABEL_COLUMNS = ("path", "label", "video_fake", "audio_fake", "method", "identity", "identities", "sample_rate")
# Two blocks of zeros end a tar.
TRAILER = bytes(2 * BLOCK)

# A body in memory, or its parts in order.
Body = bytes | memoryview | Iterable[bytes | memoryview]


@dataclass(frozen=True)
class WrittenShard:
    """The size in bytes and the CRC-32 of a whole tar, and where each of its bodies starts."""

    size: int
    crc: int
    sample_offsets: list[int]


def write_shard(target: Location, samples: Sequence[tuple[Mapping[str, Any], Body]]) -> WrittenShard:
    """Write samples as one tar, which appears whole or not at all.

    Args:
        target: The tar's place.
        samples: Each one's manifest row and body. A body in parts is consumed as it is written, and an error that it
            raises leaves no tar.
    """
    sample_offsets = []
    has_long_sample = any(is_long(row) for row, _ in samples)
    with target.create(large=has_long_sample) as stream:
        tar = _SummingStream(stream)
        for row, body in samples:
            tar.write(labels_member(row))
            sample_offsets.append(tar.size)
            for part in _parts_of(body):
                tar.write(part)
        tar.write(TRAILER)
    return WrittenShard(tar.size, tar.crc, sample_offsets)


def is_long(row: Mapping[str, Any]) -> bool:
    """Whether a row's sample is too large to be held in memory."""
    return row.get("sample_bytes", 0) > IN_MEMORY_BYTES


def labels_json(row: Mapping[str, Any]) -> bytes:
    """The content of a sample's `KEY.json`. A shard's name holds a digest of it, so its spelling must not change."""
    labels = {name: row.get(name) for name in LABEL_COLUMNS}
    return json.dumps(labels).encode()


def labels_member(row: Mapping[str, Any]) -> bytes:
    """`KEY.json` as a tar member: the bytes that come before a sample's body."""
    labels = labels_json(row)
    header, padding = tar_framing(f"{row['key']}.json", len(labels))
    return header + labels + padding


def _parts_of(body: Body) -> Iterable[bytes | memoryview]:
    if isinstance(body, bytes | memoryview):
        return [body]
    return body


class _SummingStream:
    """Writes to a stream, and keeps the size and the CRC-32 of all that it has written."""

    def __init__(self, stream: pa.NativeFile) -> None:
        self._stream = stream
        self.size = 0
        self.crc = 0

    def write(self, content: bytes | memoryview) -> None:
        self._stream.write(content)
        self.size += len(content)
        self.crc = crc32(content, self.crc)
