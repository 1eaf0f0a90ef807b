"""Checked, ranged reads of one sample's body, as `sample_writer` lays it out.

A body is a run of tar members, and the first is an index that gives the place and the CRC-32 of every other. The reader
fetches the index when it opens, and after that only the bytes that are asked for:

- Each frame is a member with a checksum of its own. Frames that lie side by side are fetched in one read.
- The mel and the waveform are one `.npy` member each, with a checksum for every `CHUNK` bytes. A span of either is
  fetched as the whole chunks that it touches.

Nothing is decoded before it has passed its checksum. The reader knows nothing of shards or storage: it is given a
function that fetches bytes of the body.
"""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from zlib_ng.zlib_ng import crc32

from ...core.errors import AvshardsError
from ..media.mel import N_MELS
from .images import decode_image_into
from .sample_writer import BLOCK, CHUNK, PackedSample

# `fetch(start, size)` returns `size` bytes from `start`, counted from the beginning of the body.
Fetch = Callable[[int, int], bytes | memoryview]

# The index is the first member, so only its tar header comes before it.
_INDEX_START = BLOCK
# Between neighbouring members lie less than a block of padding and one block of header. A wider gap holds a member.
_LEAST_GAP_WITH_MEMBER = 2 * BLOCK
_MEL_COLUMN_BYTES = N_MELS * np.dtype(np.float16).itemsize
_WAVEFORM_SAMPLE_BYTES = np.dtype(np.int16).itemsize
# Brings int16 to [-1, 1).
_WAVEFORM_SCALE = np.float32(1 / 32768)


class DamagedSampleError(AvshardsError):
    """Stored bytes are missing or do not match their checksum."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(key, cause)  # kept apart in `args`, from which a pickled error is made again

    def __str__(self) -> str:
        key, cause = self.args
        return (
            f"Sample {key} is damaged: {cause}. Run `avshards verify`, then `avshards preprocess` again to rebuild it."
        )


@dataclass(slots=True)
class _StoredFrame:
    """A frame that was asked for, and where its image lies in the body."""

    number: int  # in the video
    position: int  # among the frames that were asked for
    start: int
    size: int
    crc: int

    @property
    def end(self) -> int:
        return self.start + self.size


@dataclass(slots=True)
class _StoredArray:
    """Where the mel's or the waveform's `.npy` file lies in the body. Its chunks count from `start`."""

    name: str
    start: int
    size: int  # with the header
    header_bytes: int
    chunk_crcs: np.ndarray

    @property
    def data_bytes(self) -> int:
        return self.size - self.header_bytes


class SampleReader:
    """Reads parts of one sample.

    Opening costs one read. After that each run of neighbouring frames, each span of the mel and each span of the
    waveform costs one. Every read raises `DamagedSampleError` if its bytes fail their checksum.

    Args:
        key: The video's key, which errors name.
        fetch: Returns bytes of the sample's body.
        index_bytes: The size of the index, from the manifest.
        index_crc: The CRC-32 of the index, from the manifest.
        crop_size: The side of the cache's frames, in pixels.

    Attributes:
        times_s: float64 [T], when each frame is shown; 0 at the first.
        states: uint8 [tracks, T], the `FaceState` of each face in each frame.
    """

    def __init__(self, key: str, fetch: Fetch, *, index_bytes: int, index_crc: int, crop_size: int) -> None:
        self.key = key
        self.crop_size = crop_size
        self._fetch = fetch

        index_content = fetch(_INDEX_START, index_bytes)
        self._check(index_content, index_crc, "the index")
        self._index = safetensors.numpy.load(bytes(index_content))
        self._index_end = _INDEX_START + math.ceil(index_bytes / BLOCK) * BLOCK

        self.times_s: np.ndarray = self._index["times_s"]
        self.states: np.ndarray = self._index["states"]
        self._mel = self._locate_array("mel")
        self._waveform = self._locate_array("waveform")

    @property
    def num_samples(self) -> int:
        """The waveform's length; 0 without audio."""
        if self._waveform is None:
            return 0
        return self._waveform.data_bytes // _WAVEFORM_SAMPLE_BYTES

    @property
    def num_columns(self) -> int:
        """The mel's length; 0 without audio."""
        if self._mel is None:
            return 0
        return self._mel.data_bytes // _MEL_COLUMN_BYTES

    def geometry(self) -> dict[str, np.ndarray]:
        """Read where the faces are: the arrays of `EncodedTrack` by their names, each [tracks, T, ...]."""
        block, size, crc = self._index["tracks"].tolist()
        content = self._read(self._start_of(block), size)
        self._check(content, crc, "the tracks")
        return dict(np.load(io.BytesIO(content)))

    def frames(self, numbers: Sequence[int], *, track: int = 0) -> np.ndarray:
        """Decode the frames of one face, in the order of `numbers`, as uint8 RGB [len(numbers), size, size, 3]."""
        pixels = np.empty((len(numbers), self.crop_size, self.crop_size, 3), np.uint8)
        self.decode_frames_into(pixels, numbers, track=track)
        return pixels

    def decode_frames_into(self, pixels: np.ndarray, numbers: Sequence[int], *, track: int = 0) -> None:
        """Write what `frames` returns into the first `len(numbers)` frames of `pixels`.

        This is for speed: a caller that has a batch's tensor to fill is spared a copy of every frame.
        """
        for run in _runs_of_neighbours(self._locate_frames(numbers, track)):
            run_start = run[0].start
            content = self._read(run_start, run[-1].end - run_start)
            for frame in run:
                image = content[frame.start - run_start : frame.end - run_start]
                self._check(image, frame.crc, f"frame {frame.number}")
                decode_image_into(pixels[frame.position], image)

    def mel(self, start: int, stop: int) -> np.ndarray:
        """Read those of the log-mel's columns `start:stop` that exist, as float32 [64, columns]."""
        content = self._read_data(self._mel, start * _MEL_COLUMN_BYTES, stop * _MEL_COLUMN_BYTES)
        columns = np.frombuffer(content, np.float16).reshape(-1, N_MELS)
        return columns.astype(np.float32).T

    def waveform(self, start: int, stop: int) -> np.ndarray:
        """Read those of the waveform's samples `start:stop` that exist, as float32 in [-1, 1)."""
        content = self._read_data(self._waveform, start * _WAVEFORM_SAMPLE_BYTES, stop * _WAVEFORM_SAMPLE_BYTES)
        return np.frombuffer(content, np.int16) * _WAVEFORM_SCALE

    def _start_of(self, block: int) -> int:
        """The offset in the body of a place in the index, which counts tar blocks from its own end."""
        return self._index_end + block * BLOCK

    def _locate_frames(self, numbers: Sequence[int], track: int) -> list[_StoredFrame]:
        entries = self._index["frames"][track, list(numbers)].tolist()
        return [
            _StoredFrame(numbers[position], position, self._start_of(block), size, crc)
            for position, (block, size, crc) in enumerate(entries)
        ]

    def _locate_array(self, name: str) -> _StoredArray | None:
        if name not in self._index:  # the video has no audio
            return None
        block, size, header_bytes = self._index[name].tolist()
        return _StoredArray(name, self._start_of(block), size, header_bytes, self._index[f"{name}_crcs"])

    def _read_data(self, array: _StoredArray | None, start: int, stop: int) -> bytes | memoryview:
        """Those of the bytes `start:stop` of an array's data that exist."""
        if array is None:
            return b""
        start_in_file = array.header_bytes + max(start, 0)
        stop_in_file = array.header_bytes + min(stop, array.data_bytes)
        if start_in_file >= stop_in_file:
            return b""
        chunks = range(start_in_file // CHUNK, math.ceil(stop_in_file / CHUNK))
        content = self._read_chunks(array, chunks)
        skipped_bytes = chunks.start * CHUNK
        return content[start_in_file - skipped_bytes : stop_in_file - skipped_bytes]

    def _read_chunks(self, array: _StoredArray, chunks: range) -> memoryview:
        """Read and check consecutive chunks of an array's file, whose last chunk may be short."""
        start_in_file = chunks.start * CHUNK
        stop_in_file = min(chunks.stop * CHUNK, array.size)
        content = self._read(array.start + start_in_file, stop_in_file - start_in_file)
        crcs = array.chunk_crcs[chunks.start : chunks.stop].tolist()
        for position, crc in enumerate(crcs):
            chunk = content[position * CHUNK : (position + 1) * CHUNK]
            self._check(chunk, crc, f"the {array.name}")
        return content

    def _read(self, start: int, size: int) -> memoryview:
        """Bytes of the body, as a view, whose slices are not copies."""
        return memoryview(self._fetch(start, size))

    def _check(self, content: bytes | memoryview, crc: int, what: str) -> None:
        if crc32(content) != crc:
            raise DamagedSampleError(self.key, f"{what} fails its checksum")


def read_packed(key: str, sample: PackedSample, *, crop_size: int) -> SampleReader:
    """Open a reader on a sample that has just been made, and is in no shard."""

    def fetch(start: int, size: int) -> bytes:
        return sample.body[start : start + size]

    return SampleReader(key, fetch, index_bytes=sample.index_bytes, index_crc=sample.index_crc, crop_size=crop_size)


def _runs_of_neighbours(frames: Sequence[_StoredFrame]) -> list[list[_StoredFrame]]:
    """Put frames in their stored order, and group those that have no other member between them."""
    runs: list[list[_StoredFrame]] = []
    previous = None
    for frame in sorted(frames, key=lambda frame: frame.start):
        if previous is None or frame.start - previous.end >= _LEAST_GAP_WITH_MEMBER:
            runs.append([])
        runs[-1].append(frame)
        previous = frame
    return runs
