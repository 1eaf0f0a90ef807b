"""One video as a run of tar members: the sample's body. `sample_reader` reads it back.

A body is the same bytes wherever it lies, so shards are written, rewritten and exported by copying. In order:

    KEY.index.safetensors   times, face states, and the place and CRC-32 of every piece below
    KEY.tracks.npz          times, boxes, landmarks, scores and states
    KEY.mel.npy             float16 [64, columns], column by column, so that a span of time is one range
    KEY.waveform.npy        int16 [S]
    KEY.face0.000000.jpg    every frame of every track, ordered by frame number modulo 5

The index comes first and is made last. It counts places in tar blocks from its own end, so its size moves none of them:

    times_s                   float64 [T]
    states                    uint8 [tracks, T]
    tracks                    uint32 [3]: block, size, CRC-32
    frames                    uint32 [tracks, T, 3]: block, size, CRC-32
    mel, waveform             uint32 [3]: block, size, size of the .npy header; absent without sound
    mel_crcs, waveform_crcs   uint32 [chunks]
"""

import enum
import functools
import io
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from zlib_ng.zlib_ng import crc32

from ...core.spool import Joined, Piece, Spool
from ..media.mel import N_MELS
from ..media.waveform import Waveform, spans_of

# A tar's unit, 512 bytes: a member is one block of header, and its content padded to whole blocks.
BLOCK = tarfile.BLOCKSIZE
# Frames this far apart are stored side by side. It is the loader's default step, whose window is then one range.
INTERLEAVE = 5
# Mel and waveform are checked in chunks of this many bytes, so that a window reads little more than itself.
CHUNK = 8192

# The arrays of an `EncodedTrack` that `tracks.npz` holds, in its order.
_TRACK_ARRAYS = ("states", "face_boxes", "landmarks", "scores", "crop_transforms")
_MEL_DTYPE = np.dtype(np.float16)
_WAVEFORM_DTYPE = np.dtype(np.int16)


class FaceState(enum.IntEnum):
    """What is known of a track's face in one frame."""

    ABSENT = 0  # the stored frame is black and the box is NaN
    BRIDGED = 1  # not seen, and interpolated across a short gap
    DETECTED = 2


@dataclass(frozen=True)
class EncodedTrack:
    """One face over all T frames of a video. Coordinates are pixels of the frame as displayed."""

    images: Sequence[Piece]  # T crops, as JPEG or PNG
    states: np.ndarray  # uint8 [T], FaceState
    face_boxes: np.ndarray  # float32 [T, 4], x0 y0 x1 y1
    landmarks: np.ndarray  # float32 [T, 5, 2], x y of the eyes, the nose and the corners of the mouth
    scores: np.ndarray  # float32 [T]
    crop_transforms: np.ndarray  # float32 [T, 2, 3], from a point of the crop to the frame


@dataclass(frozen=True)
class EncodedVideo:
    """All that a sample stores. A video without sound has neither waveform nor mel."""

    times_s: np.ndarray  # float64 [T], 0 at the first frame
    tracks: list[EncodedTrack]  # the main face first
    image_suffix: str
    waveform: Waveform | np.ndarray | None  # int16 [S], sample 0 at time 0
    mel: Iterable[np.ndarray] | None  # spans of [64, columns], in order


@dataclass(frozen=True)
class PackedSample:
    """A body, and what a reader needs to fetch and check its index."""

    body: bytes | Joined  # left in its pieces where it is larger than the spool's budget
    index_bytes: int
    index_crc: int


def pack_sample(key: str, video: EncodedVideo, spool: Spool | None = None) -> PackedSample:
    """Lay out a video as a sample's body.

    Args:
        key: Starts the name of every member.
        video: What is stored.
        spool: Takes what is made here. Give the one that holds the frames, to share its budget.

    Returns:
        The body, in memory if the spool's budget would hold it.
    """
    spool = spool or Spool()
    members = _Members(key, spool)
    index = {"times_s": video.times_s, "states": np.stack([track.states for track in video.tracks])}
    index["tracks"] = members.add_tracks(video)
    if video.waveform is not None and video.mel is not None:
        index |= members.add_array("mel", _mel_npy(video.mel, spool))
        index |= members.add_array("waveform", _waveform_npy(video.waveform, spool))
    index["frames"] = members.add_frames(video)

    index_content = safetensors.numpy.save(index)
    header, padding = tar_framing(f"{key}.index.safetensors", len(index_content))
    joined = Joined([header, index_content, padding, *members.pieces])
    fits_in_memory = len(joined) <= spool.budget_bytes
    body = joined[:] if fits_in_memory else joined
    return PackedSample(body, index_bytes=len(index_content), index_crc=crc32(index_content))


def tar_framing(name: str, size: int) -> tuple[bytes, bytes]:
    """The header before a member of `size` bytes, and the padding after it. Keys are short enough for one block."""
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf(tarfile.USTAR_FORMAT), _zeros(padding_bytes(size))


def padding_bytes(size: int) -> int:
    """How many zeros fill the last block of a member of `size` bytes."""
    return -size % BLOCK


@functools.cache
def _zeros(size: int) -> bytes:
    """Padding that members share, since an hour's frames would otherwise hold 100 MB of it."""
    return bytes(size)


@dataclass(frozen=True)
class _NpyFile:
    """What `np.save` would write of an array that is never in memory whole."""

    header: bytes
    values: list[Piece]


class _Members:
    """The tar members that follow the index. Each `add_` method appends some, and returns their index entries."""

    def __init__(self, key: str, spool: Spool) -> None:
        self._key = key
        self._spool = spool
        self._total_bytes = 0
        self.pieces: list[Piece] = []

    def add_tracks(self, video: EncodedVideo) -> np.ndarray:
        stacked = {name: np.stack([getattr(track, name) for track in video.tracks]) for name in _TRACK_ARRAYS}
        archive = io.BytesIO()
        np.savez(archive, allow_pickle=False, times_s=video.times_s, **stacked)
        content = archive.getvalue()
        block, size = self._append("tracks.npz", [self._spool.keep(content)])
        return np.array([block, size, crc32(content)], np.uint32)

    def add_array(self, name: str, file: _NpyFile) -> dict[str, np.ndarray]:
        content = [file.header, *file.values]
        block, size = self._append(f"{name}.npy", content)
        return {
            name: np.array([block, size, len(file.header)], np.uint32),
            f"{name}_crcs": np.fromiter(_chunk_crcs(Joined(content)), np.uint32),
        }

    def add_frames(self, video: EncodedVideo) -> np.ndarray:
        entries = np.empty((len(video.tracks), len(video.times_s), 3), np.uint32)
        for track_number, track in enumerate(video.tracks):
            for frame in _interleaved(len(track.images)):
                image = track.images[frame]
                block, size = self._append(f"face{track_number}.{frame:06d}.{video.image_suffix}", [image])
                entries[track_number, frame] = (block, size, crc32(bytes(image)))
        return entries

    def _append(self, suffix: str, content: Sequence[Piece]) -> tuple[int, int]:
        """Append one member. Returns its content's first block after the index, and its size in bytes."""
        size = sum(map(len, content))
        header, padding = tar_framing(f"{self._key}.{suffix}", size)
        self.pieces += [self._spool.keep(header), *content, padding]
        content_start = self._total_bytes + len(header)
        self._total_bytes = content_start + size + len(padding)
        return content_start // BLOCK, size


def _interleaved(num_frames: int) -> Iterator[int]:
    """Frame numbers in the order of storage: 0, 5, 10, ..., 1, 6, 11, ..."""
    for first in range(INTERLEAVE):
        yield from range(first, num_frames, INTERLEAVE)


def _mel_npy(spans: Iterable[np.ndarray], spool: Spool) -> _NpyFile:
    values = [spool.keep(span.astype(_MEL_DTYPE).tobytes(order="F")) for span in spans]
    column_bytes = N_MELS * _MEL_DTYPE.itemsize
    num_columns = sum(map(len, values)) // column_bytes
    # A single column is in both orders, and NumPy then names the usual one.
    header = _npy_header(_MEL_DTYPE, (N_MELS, num_columns), fortran_order=num_columns > 1)
    return _NpyFile(header, values)


def _waveform_npy(waveform: Waveform | np.ndarray, spool: Spool) -> _NpyFile:
    values = [spool.keep(span.tobytes()) for span in spans_of(waveform)]
    header = _npy_header(_WAVEFORM_DTYPE, (len(waveform),), fortran_order=False)
    return _NpyFile(header, values)


def _npy_header(dtype: np.dtype, shape: tuple[int, ...], *, fortran_order: bool) -> bytes:
    """What `np.save` writes before such an array."""
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": fortran_order, "shape": shape})
    return file.getvalue()


def _chunk_crcs(content: Joined) -> Iterator[int]:
    for span in content:  # each but the last is a whole number of chunks
        for start in range(0, len(span), CHUNK):
            yield crc32(span[start : start + CHUNK])
