"""Which samples a shard holds, whatever the manifest says: by its record, or else by its own bytes."""

import io
import json
import tarfile
from collections.abc import Sequence
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from ...manifests.schema import FIRST_PROCESSING_VERSION
from ...manifests.storage import Location, with_retries
from ..sample_writer import BLOCK, FaceState
from ..shard import SHARDS_FOLDER
from .records import Row, body_end, is_current, recorded_rows

# A video of one frame does not tell its rate; this is the commonest.
_LONE_FRAME_S = 1 / 25


def samples_in(cache: Location, name: str, size: int) -> list[Row] | None:
    """The rows of all samples that a shard of `size` bytes was written with; None where nothing tells for sure."""
    return with_retries(lambda: recorded_rows(cache, name, size) or _rows_from_bytes(cache, name))


def intact(cache: Location, name: str, rows: Sequence[Row]) -> list[Row]:
    """Those of `rows` whose bodies are in this shard now, and pass their checksums."""

    def check() -> list[Row]:
        try:
            file = (cache / SHARDS_FOLDER / name).open()
        except FileNotFoundError:
            return []
        with file:
            size = file.size()
            within = [row for row in rows if body_end(row) <= size]
            return [row for row in within if crc32(_read_body(file, row)) == row["sample_crc"]]

    return with_retries(check) if rows else []


def _read_body(file: Any, row: Row) -> bytes:
    body = file.read_at(row["sample_bytes"], row["sample_offset"])
    if len(body) != row["sample_bytes"]:
        raise OSError(f"storage cut a read of {row['shard']} short")
    return body


def _rows_from_bytes(cache: Location, name: str) -> list[Row] | None:
    """The digest in a shard's name covers every key, label and body, so it tells whether these rows are right."""
    content = (cache / SHARDS_FOLDER / name).read_bytes()
    try:
        members = _members_by_key(content)
        rows: list[Row] = [_placed_row(content, key, own) | {"shard": name} for key, own in members.items()]
    except (tarfile.TarError, ValueError, KeyError, TypeError):
        return None
    if not rows or not is_current(name, rows):
        return None
    return [row | _measurements(content, members[row["key"]], row["sample_rate"]) for row in rows]


def _members_by_key(content: bytes) -> dict[str, dict[str, tarfile.TarInfo]]:
    members: dict[str, dict[str, tarfile.TarInfo]] = {}
    with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as tar:
        for member in tar:
            key, _, suffix = member.name.partition(".")
            members.setdefault(key, {})[suffix] = member
    return members


def _placed_row(content: bytes, key: str, members: dict[str, tarfile.TarInfo]) -> Row:
    index = members["index.safetensors"]
    last = max(members.values(), key=lambda member: member.offset)
    end = last.offset_data + last.size + -last.size % BLOCK
    return (
        json.loads(_content_of(content, members["json"]))
        | {
            "key": key,
            "status": "ok",
            "processing_version": FIRST_PROCESSING_VERSION,  # unknown, so `--retry outdated` must not pass over it
            "sample_offset": index.offset,
            "sample_bytes": end - index.offset,
            "sample_crc": crc32(memoryview(content)[index.offset : end]),
            "index_bytes": index.size,
            "index_crc": crc32(_content_of(content, index)),
        }
    )


def _measurements(content: bytes, members: dict[str, tarfile.TarInfo], sample_rate: int | None) -> Row:
    """What loading needs, and a sample itself tells. Facts about the source file, such as its hash, stay unknown."""
    tracks = np.load(io.BytesIO(_content_of(content, members["tracks.npz"])))
    times_s = tracks["times_s"]
    step_s = float(times_s[-1]) / (len(times_s) - 1) if times_s[-1] else _LONE_FRAME_S
    row: Row = {
        "num_frames": len(times_s),
        "duration_s": len(times_s) * step_s,
        "frame_rate": 1 / step_s,
        "num_tracks": len(tracks["states"]),
        "detected_share": float(np.mean(tracks["states"][0] == FaceState.DETECTED)),
    }
    if sample_rate:
        from ..sound import edge_silence_s  # loads PyAV

        waveform = np.load(io.BytesIO(_content_of(content, members["waveform.npy"])))
        row["leading_silence_s"], row["trailing_silence_s"] = edge_silence_s(waveform, sample_rate)
        row["audio_excess_s"] = len(waveform) / sample_rate - row["duration_s"]
        row["audio_offset_s"] = 0.0  # sound that starts late is stored after silence, which then counts as sound
    return row


def _content_of(content: bytes, member: tarfile.TarInfo) -> bytes:
    return content[member.offset_data : member.offset_data + member.size]
