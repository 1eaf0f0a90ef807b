"""One video as a run of tar members: the sample's body. `sample_reader` reads it back.

A body is the same bytes wherever it lies, so shards are written, rewritten and exported by copying. In order:

    KEY.index.safetensors   times, face states, and the place and CRC-32 of every piece below
    KEY.tracks.npz          times, boxes, landmarks, scores and states
    KEY.mel.npy             float16 [64, columns], column by column, so that a span of time is one range
    KEY.waveform.npy        int16 [S]
    KEY.face0.000000.jpg    every frame of every track, ordered by frame number modulo 5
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

from ..media.mel import N_MELS
from ..spool import Joined, Piece, Spool
from ..waveform import Waveform, spans_of

BLOCK = tarfile.BLOCKSIZE
# The loader's default step: its default window is then one contiguous range.
INTERLEAVE = 5
# Mel and waveform are checked in chunks of this many bytes, so that a window reads little more than itself.
CHUNK = 8192


class FaceState(enum.IntEnum):
    ABSENT = 0  # the stored frame is black and the box is NaN
    BRIDGED = 1  # not seen, and interpolated across a short gap
    DETECTED = 2


@dataclass(frozen=True)
class EncodedTrack:
    """One face over all T frames of a video. Coordinates are pixels of the frame as displayed."""

    images: Sequence[Piece]
    states: np.ndarray  # uint8 [T], FaceState
    face_boxes: np.ndarray  # float32 [T, 4], x0 y0 x1 y1
    landmarks: np.ndarray  # float32 [T, 5, 2], x y of the eyes, the nose and the corners of the mouth
    scores: np.ndarray  # float32 [T]
    crop_transforms: np.ndarray  # float32 [T, 2, 3], from a point of the crop to the frame


@dataclass(frozen=True)
class EncodedVideo:
    times_s: np.ndarray  # float64 [T], 0 at the first frame
    tracks: list[EncodedTrack]  # the main face first
    image_suffix: str
    waveform: Waveform | np.ndarray | None  # int16 [S], sample 0 at time 0
    mel: Iterable[np.ndarray] | None  # spans of [64, columns], in order


@dataclass(frozen=True)
class PackedSample:
    body: bytes | Joined  # left in its pieces where it is larger than the spool's budget
    index_bytes: int
    index_crc: int


def pack_sample(key: str, video: EncodedVideo, spool: Spool | None = None) -> PackedSample:
    """Lay out the body. `spool` takes what is made here; give the one that holds the frames, to share its budget."""
    spool = spool or Spool()
    members = _Members(key, spool)
    index = {"times_s": video.times_s, "states": np.stack([track.states for track in video.tracks])}
    index["tracks"] = _add_tracks(members, video, spool)

    if video.waveform is not None and video.mel is not None:
        for name, pieces in (("mel", _mel_npy(video.mel, spool)), ("waveform", _waveform_npy(video.waveform, spool))):
            header_bytes = len(pieces[0])
            index[name] = np.array([*members.add(f"{name}.npy", pieces), header_bytes], np.uint32)
            index[f"{name}_crcs"] = np.fromiter(_chunk_crcs(Joined(pieces)), np.uint32)

    index["frames"] = np.empty((len(video.tracks), len(video.times_s), 3), np.uint32)
    for number, track in enumerate(video.tracks):
        for frame in sorted(range(len(track.images)), key=lambda frame: frame % INTERLEAVE):
            image = track.images[frame]
            place = members.add(f"face{number}.{frame:06d}.{video.image_suffix}", [image])
            index["frames"][number, frame] = (*place, crc32(bytes(image)))

    content = safetensors.numpy.save(index)
    header, padding = tar_framing(f"{key}.index.safetensors", len(content))
    body = Joined([header, content, padding, *members.pieces])
    return PackedSample(body[:] if len(body) <= spool.budget_bytes else body, len(content), crc32(content))


def tar_framing(name: str, size: int) -> tuple[bytes, bytes]:
    """What goes before and after a member's content. Keys are short enough for the header to be one block."""
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf(tarfile.USTAR_FORMAT), _zeros(-size % BLOCK)


@functools.cache
def _zeros(size: int) -> bytes:
    """Shared, since an hour's frames would otherwise hold 100 MB of padding."""
    return bytes(size)


class _Members:
    """The tar members that follow the index."""

    def __init__(self, key: str, spool: Spool) -> None:
        self._key = key
        self._spool = spool
        self._end = 0
        self.pieces: list[Piece] = []

    def add(self, suffix: str, content: Sequence[Piece]) -> tuple[int, int]:
        """Append a member. Returns its content's first block after the index, and its size."""
        size = sum(map(len, content))
        header, padding = tar_framing(f"{self._key}.{suffix}", size)
        self.pieces += (self._spool.keep(header), *content, padding)
        first_block = (self._end + len(header)) // BLOCK
        self._end += len(header) + size + len(padding)
        return first_block, size


def _add_tracks(members: _Members, video: EncodedVideo, spool: Spool) -> np.ndarray:
    """Append `tracks.npz`. Returns its entry in the index."""
    geometry = {
        name: np.stack([getattr(track, name) for track in video.tracks])
        for name in ("states", "face_boxes", "landmarks", "scores", "crop_transforms")
    }
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, times_s=video.times_s, **geometry)
    content = archive.getvalue()
    return np.array([*members.add("tracks.npz", [spool.keep(content)]), crc32(content)], np.uint32)


def _mel_npy(spans: Iterable[np.ndarray], spool: Spool) -> list[Piece]:
    pieces = [spool.keep(span.astype(np.float16).tobytes(order="F")) for span in spans]
    columns = sum(map(len, pieces)) // (N_MELS * np.float16().itemsize)
    # A single column is in both orders, and NumPy then names the usual one.
    return [_npy_header(np.dtype(np.float16), (N_MELS, columns), fortran_order=columns > 1), *pieces]


def _waveform_npy(waveform: Waveform | np.ndarray, spool: Spool) -> list[Piece]:
    header = _npy_header(np.dtype(np.int16), (len(waveform),), fortran_order=False)
    return [header, *(spool.keep(span.tobytes()) for span in spans_of(waveform))]


def _npy_header(dtype: np.dtype, shape: tuple[int, ...], *, fortran_order: bool) -> bytes:
    """What `np.save` writes before such an array."""
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": fortran_order, "shape": shape})
    return file.getvalue()


def _chunk_crcs(content: Joined) -> Iterator[int]:
    for span in content:  # each but the last is a whole number of chunks
        for start in range(0, len(span), CHUNK):
            yield crc32(span[start : start + CHUNK])
