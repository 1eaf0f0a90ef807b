"""Which samples a shard holds, whatever the manifest says: by its record, or else by its own bytes."""

import io
import json
import tarfile
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from ...core.storage import Location, with_retries
from ...manifests.schema import FIRST_PROCESSING_VERSION
from ..spool import Spool
from ..waveform import SPAN_SAMPLES, Waveform
from .bodies import crc_of_span
from .records import Row, body_end, is_current, recorded_rows
from .sample_writer import BLOCK, FaceState
from .shard import SHARDS_FOLDER

# A video of one frame does not tell its rate; this is the commonest.
_LONE_FRAME_S = 1 / 25
# Walking a tar reads every header, which on S3 must not be a request each.
_BUFFER_BYTES = 8 * 2**20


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
            return [
                row
                for row in within
                if crc_of_span(file, row["sample_offset"], row["sample_bytes"]) == row["sample_crc"]
            ]

    return with_retries(check) if rows else []


def _rows_from_bytes(cache: Location, name: str) -> list[Row] | None:
    """The digest in a shard's name covers every key, label and body, so it tells whether these rows are right."""
    with (cache / SHARDS_FOLDER / name).open() as file:
        try:
            members = _members_by_key(file)
            rows: list[Row] = [_placed_row(file, key, own) | {"shard": name} for key, own in members.items()]
        except (tarfile.TarError, ValueError, KeyError, TypeError):
            return None
        if not rows or not is_current(name, rows):
            return None
        return [row | _measurements(file, members[row["key"]], row["sample_rate"]) for row in rows]


def _members_by_key(file: pa.NativeFile) -> dict[str, dict[str, tarfile.TarInfo]]:
    members: dict[str, dict[str, tarfile.TarInfo]] = {}
    buffered = io.BufferedReader(file, _BUFFER_BYTES)
    with tarfile.open(fileobj=buffered, mode="r:") as tar:
        for member in tar:
            key, _, suffix = member.name.partition(".")
            members.setdefault(key, {})[suffix] = member
    buffered.detach()  # or it would close the file
    return members


def _placed_row(file: pa.NativeFile, key: str, members: dict[str, tarfile.TarInfo]) -> Row:
    index = members["index.safetensors"]
    last = max(members.values(), key=lambda member: member.offset)
    end = last.offset_data + last.size + -last.size % BLOCK
    return json.loads(_content_of(file, members["json"])) | {
        "key": key,
        "status": "ok",
        "processing_version": FIRST_PROCESSING_VERSION,  # unknown, so `--retry outdated` must not pass over it
        "sample_offset": index.offset,
        "sample_bytes": end - index.offset,
        "sample_crc": crc_of_span(file, index.offset, end - index.offset),
        "index_bytes": index.size,
        "index_crc": crc32(_content_of(file, index)),
    }


def _measurements(file: pa.NativeFile, members: dict[str, tarfile.TarInfo], sample_rate: int | None) -> Row:
    """What loading needs, and a sample itself tells. Facts about the source file, such as its hash, stay unknown."""
    tracks = np.load(io.BytesIO(_content_of(file, members["tracks.npz"])))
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
        from ..media.sound import edge_silence_s  # loads PyAV

        waveform = _waveform_of(file, members["waveform.npy"])
        row["leading_silence_s"], row["trailing_silence_s"] = edge_silence_s(waveform, sample_rate)
        row["audio_excess_s"] = len(waveform) / sample_rate - row["duration_s"]
        row["audio_offset_s"] = 0.0  # sound that starts late is stored after silence, which then counts as sound
    return row


def _waveform_of(file: pa.NativeFile, member: tarfile.TarInfo) -> Waveform:
    file.seek(member.offset_data)
    np.lib.format.read_magic(file)
    (length,), _, dtype = np.lib.format.read_array_header_1_0(file)
    waveform = Waveform(Spool())
    for start in range(0, length, SPAN_SAMPLES):
        content = file.read(min(SPAN_SAMPLES, length - start) * dtype.itemsize)
        waveform.place(start, np.frombuffer(content, dtype))
    return waveform


def _content_of(file: pa.NativeFile, member: tarfile.TarInfo) -> bytes:
    return file.read_at(member.size, member.offset_data)
