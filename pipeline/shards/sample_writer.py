"""One video as a run of tar members: the sample's body. `sample_reader` reads it back.

A body is the same bytes wherever it lies, so shards are written, rewritten and exported by copying. In order:

    KEY.index.safetensors   times, face states, and the place and CRC-32 of every piece below
    KEY.tracks.npz          times, boxes, landmarks, scores and states
    KEY.mel.npy             float16 [64, columns], column by column, so that a span of time is one range
    KEY.waveform.npy        int16 [S]
    KEY.face0.000000.jpg    every frame of every track, ordered by frame number modulo 5
"""

import enum
import io
import tarfile
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from zlib_ng.zlib_ng import crc32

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

    images: list[bytes]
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
    waveform: np.ndarray | None  # int16 [S], sample 0 at time 0
    mel: np.ndarray | None  # [64, columns]


@dataclass(frozen=True)
class PackedSample:
    body: bytes
    index_bytes: int
    index_crc: int


def pack_sample(key: str, video: EncodedVideo) -> PackedSample:
    parts: list[bytes] = []
    end = 0

    def add(suffix: str, content: bytes) -> tuple[int, int]:
        """Append a member; its first block after the index, and its size."""
        nonlocal end
        header, padding = tar_framing(f"{key}.{suffix}", len(content))
        parts.extend((header, content, padding))
        first = (end + len(header)) // BLOCK
        end += len(header) + len(content) + len(padding)
        return first, len(content)

    geometry = {
        name: np.stack([getattr(track, name) for track in video.tracks])
        for name in ("states", "face_boxes", "landmarks", "scores", "crop_transforms")
    }
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, times_s=video.times_s, **geometry)
    index = {"times_s": video.times_s, "states": geometry["states"]}
    index["tracks"] = np.array([*add("tracks.npz", archive.getvalue()), crc32(archive.getvalue())], np.uint32)

    if video.waveform is not None and video.mel is not None:
        for name, array in (("mel", np.asfortranarray(video.mel, np.float16)), ("waveform", video.waveform)):
            file = io.BytesIO()
            np.save(file, array)
            content = file.getvalue()
            index[name] = np.array([*add(f"{name}.npy", content), len(content) - array.nbytes], np.uint32)
            crcs = [crc32(content[start : start + CHUNK]) for start in range(0, len(content), CHUNK)]
            index[f"{name}_crcs"] = np.array(crcs, np.uint32)

    index["frames"] = np.empty((len(video.tracks), len(video.times_s), 3), np.uint32)
    for number, track in enumerate(video.tracks):
        for frame in sorted(range(len(track.images)), key=lambda frame: frame % INTERLEAVE):
            image = track.images[frame]
            place = add(f"face{number}.{frame:06d}.{video.image_suffix}", image)
            index["frames"][number, frame] = (*place, crc32(image))

    content = safetensors.numpy.save(index)
    header, padding = tar_framing(f"{key}.index.safetensors", len(content))
    return PackedSample(b"".join([header, content, padding, *parts]), len(content), crc32(content))


def tar_framing(name: str, size: int) -> tuple[bytes, bytes]:
    """What goes before and after a member's content. Keys are short enough for the header to be one block."""
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf(tarfile.USTAR_FORMAT), bytes(-size % BLOCK)
