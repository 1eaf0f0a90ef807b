"""Which samples a shard holds, whatever the manifest says: by its record, or else by its own bytes.

Without a record, the tar's members are walked, and each sample's row is put together from its labels and the checksum
of its body. The digest in the shard's name covers just those, so it tells whether the rows are right. Only then is the
rest measured from the stored tracks and sound.
"""

import io
import json
import tarfile
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from ...core.spool import Spool
from ...core.storage import Location, with_retries
from ...manifests.rows import ManifestRow
from ...manifests.schema import FIRST_PROCESSING_VERSION, Status
from ..media.levels import edge_silence_s
from ..media.waveform import SPAN_SAMPLES, Waveform
from .bodies import crc_of_span
from .records import body_end, is_current, recorded_rows
from .sample_writer import FaceState, padding_bytes
from .shard import SHARDS_FOLDER

# A video of one frame does not tell its rate; this is the commonest.
_LONE_FRAME_S = 1 / 25
# Walking a tar reads every header, which on S3 must not be a request each.
_BUFFER_BYTES = 8 * 2**20

# One sample's tar members, by what follows the key in their names, such as `tracks.npz`.
_Members = dict[str, tarfile.TarInfo]


def samples_in(cache: Location, name: str, size: int) -> list[ManifestRow] | None:
    """The rows of all samples that a shard was written with. `intact` tells which of them it still holds.

    Args:
        cache: The cache's folder.
        name: The shard's file name.
        size: Its size now, in bytes.

    Returns:
        None where neither the record nor the shard's bytes tell for sure.
    """
    return with_retries(lambda: recorded_rows(cache, name, size) or _rows_from_bytes(cache, name))


def intact(cache: Location, name: str, rows: Sequence[ManifestRow]) -> list[ManifestRow]:
    """Those of `rows` whose bodies are in the shard `name` now, and pass their checksums."""
    if not rows:
        return []
    return with_retries(lambda: _intact_in(cache / SHARDS_FOLDER / name, rows))


def _intact_in(shard: Location, rows: Sequence[ManifestRow]) -> list[ManifestRow]:
    try:
        file = shard.open()
    except FileNotFoundError:
        return []
    with file:
        size = file.size()
        return [row for row in rows if body_end(row) <= size and _passes_checksum(file, row)]


def _passes_checksum(file: pa.NativeFile, row: ManifestRow) -> bool:
    return crc_of_span(file, row["sample_offset"], row["sample_bytes"]) == row["sample_crc"]


def _rows_from_bytes(cache: Location, name: str) -> list[ManifestRow] | None:
    """The rows that a shard's own bytes give; None unless the digest in its name vouches for them."""
    with (cache / SHARDS_FOLDER / name).open() as file:
        try:
            members_by_key = _members_by_key(file)
            rows = [_placed_row(file, name, key, members) for key, members in members_by_key.items()]
        except (tarfile.TarError, ValueError, KeyError, TypeError):
            return None
        if not rows or not is_current(name, rows):
            return None
        return [_with_measurements(file, row, members_by_key[row["key"]]) for row in rows]


def _members_by_key(file: pa.NativeFile) -> dict[str, _Members]:
    members_by_key: dict[str, _Members] = {}
    buffered = io.BufferedReader(file, _BUFFER_BYTES)
    with tarfile.open(fileobj=buffered, mode="r:") as tar:
        for member in tar:
            key, _, suffix = member.name.partition(".")
            members_by_key.setdefault(key, {})[suffix] = member
    buffered.detach()  # or it would close the file
    return members_by_key


def _placed_row(file: pa.NativeFile, shard: str, key: str, members: _Members) -> ManifestRow:
    """A sample's labels, and the place and checksums of its body, which runs from its index to its last member."""
    labels: ManifestRow = json.loads(_content_of(file, members["json"]))
    index = members["index.safetensors"]
    last = max(members.values(), key=lambda member: member.offset)
    body_stop = last.offset_data + last.size + padding_bytes(last.size)
    body_bytes = body_stop - index.offset
    return labels | {
        "key": key,
        "status": Status.OK,
        "processing_version": FIRST_PROCESSING_VERSION,  # unknown, so `--retry outdated` must not pass over it
        "sample_offset": index.offset,
        "sample_bytes": body_bytes,
        "sample_crc": crc_of_span(file, index.offset, body_bytes),
        "index_bytes": index.size,
        "index_crc": crc32(_content_of(file, index)),
        "shard": shard,
    }


def _with_measurements(file: pa.NativeFile, row: ManifestRow, members: _Members) -> ManifestRow:
    """`row` with what loading needs and a sample tells. Facts about the source file, such as its hash, stay unknown."""
    measured = row | _track_columns(file, members["tracks.npz"])
    sample_rate = row["sample_rate"]
    if not sample_rate:
        return measured
    waveform = _waveform_of(file, members["waveform.npy"])
    return measured | _sound_columns(waveform, sample_rate, measured["duration_s"])


def _track_columns(file: pa.NativeFile, member: tarfile.TarInfo) -> ManifestRow:
    tracks = np.load(io.BytesIO(_content_of(file, member)))
    times_s = tracks["times_s"]
    states = tracks["states"]
    main_track_states = states[0]
    frame_step_s = _mean_step_s(times_s)
    return {
        "num_frames": len(times_s),
        "duration_s": len(times_s) * frame_step_s,
        "frame_rate": 1 / frame_step_s,
        "num_tracks": len(states),
        "detected_share": float(np.mean(main_track_states == FaceState.DETECTED)),
    }


def _mean_step_s(times_s: np.ndarray) -> float:
    last_start_s = float(times_s[-1])
    if last_start_s == 0:
        return _LONE_FRAME_S
    return last_start_s / (len(times_s) - 1)


def _sound_columns(waveform: Waveform, sample_rate: int, video_duration_s: float) -> ManifestRow:
    leading_s, trailing_s = edge_silence_s(waveform, sample_rate)
    return {
        "leading_silence_s": leading_s,
        "trailing_silence_s": trailing_s,
        "audio_excess_s": len(waveform) / sample_rate - video_duration_s,
        "audio_offset_s": 0.0,  # sound that starts late is stored after silence, which then counts as sound
    }


def _waveform_of(file: pa.NativeFile, member: tarfile.TarInfo) -> Waveform:
    """Read a `waveform.npy` a span at a time, since a long video's does not fit in memory."""
    file.seek(member.offset_data)
    np.lib.format.read_magic(file)
    shape, _fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    (num_samples,) = shape
    waveform = Waveform(Spool())
    for start in range(0, num_samples, SPAN_SAMPLES):
        span_samples = min(SPAN_SAMPLES, num_samples - start)
        content = file.read(span_samples * dtype.itemsize)
        waveform.place(start, np.frombuffer(content, dtype))
    return waveform


def _content_of(file: pa.NativeFile, member: tarfile.TarInfo) -> bytes:
    return file.read_at(member.size, member.offset_data)
