"""Checked, ranged reads of one sample's body, as `sample_writer` lays it out."""

import io
from collections.abc import Callable, Sequence

import numpy as np
import safetensors.numpy
from zlib_ng.zlib_ng import crc32

from ...core.errors import AvshardsError
from ..media.mel import N_MELS
from .images import decode_image
from .sample_writer import BLOCK, CHUNK, PackedSample

# Returns `size` bytes from `start`, counted from the beginning of the body.
Fetch = Callable[[int, int], bytes | memoryview]


class DamagedSampleError(AvshardsError):
    """Stored bytes are missing or do not match their checksum."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(key, cause)

    def __str__(self) -> str:
        key, cause = self.args
        return (
            f"Sample {key} is damaged: {cause}. Run `avshards verify`, then `avshards preprocess` again to rebuild it."
        )


class SampleReader:
    """Opening costs one read; then each run of neighbouring frames, the mel and the waveform cost one each."""

    def __init__(self, key: str, fetch: Fetch, *, index_bytes: int, index_crc: int, crop_size: int) -> None:
        self.key = key
        self._fetch = fetch
        self.crop_size = crop_size
        self._first_piece = BLOCK + index_bytes + -index_bytes % BLOCK
        self._index = safetensors.numpy.load(bytes(self._checked(fetch(BLOCK, index_bytes), index_crc, "the index")))
        self.times_s: np.ndarray = self._index["times_s"]  # [T]
        self.states: np.ndarray = self._index["states"]  # [tracks, T], FaceState

    @property
    def num_samples(self) -> int:
        """The waveform's length; 0 without audio."""
        return self._length("waveform", 2)

    @property
    def num_columns(self) -> int:
        return self._length("mel", 2 * N_MELS)

    def geometry(self) -> dict[str, np.ndarray]:
        """The arrays of `EncodedTrack`, stacked over tracks."""
        block, size, crc = self._index["tracks"].tolist()
        return dict(np.load(io.BytesIO(self._checked(self._read(block, 0, size), crc, "the tracks"))))

    def frames(self, numbers: Sequence[int], *, track: int = 0, out: np.ndarray | None = None) -> np.ndarray:
        """uint8 RGB [len(numbers), size, size, 3]."""
        if out is None:
            out = np.empty((len(numbers), self.crop_size, self.crop_size, 3), np.uint8)
        pieces = sorted(zip(self._index["frames"][track, list(numbers)].tolist(), range(len(numbers)), strict=True))
        runs: list[list[tuple[list[int], int]]] = []
        end = -2 * BLOCK
        for piece in pieces:
            (block, size, _), _ = piece
            if block * BLOCK - end >= 2 * BLOCK:  # more than padding and a header lies between
                runs.append([])
            runs[-1].append(piece)
            end = block * BLOCK + size
        for run in runs:
            first, (last, last_size, _) = run[0][0][0], run[-1][0]
            content = self._read(first, 0, (last - first) * BLOCK + last_size)
            for (block, size, crc), position in run:
                image = content[(block - first) * BLOCK :][:size]
                decode_image(self._checked(image, crc, f"frame {numbers[position]}"), out[position])
        return out

    def mel(self, start: int, stop: int) -> np.ndarray:
        """Float32 [64, columns]: those of the columns `start:stop` that exist."""
        content = self._span("mel", start * 2 * N_MELS, stop * 2 * N_MELS)
        return np.frombuffer(content, np.float16).reshape(-1, N_MELS).astype(np.float32).T

    def waveform(self, start: int, stop: int) -> np.ndarray:
        """Float32 in [-1, 1): those of the samples `start:stop` that exist."""
        return np.frombuffer(self._span("waveform", start * 2, stop * 2), np.int16) * np.float32(1 / 32768)

    def _length(self, name: str, item_bytes: int) -> int:
        if name not in self._index:
            return 0
        _, size, header = self._index[name].tolist()
        return (size - header) // item_bytes

    def _span(self, name: str, start: int, stop: int) -> bytes | memoryview:
        start, stop = max(start, 0), min(stop, self._length(name, 1))
        if start >= stop:
            return b""
        block, size, header = self._index[name].tolist()
        start, stop = start + header, stop + header
        first, last = start // CHUNK, -(-stop // CHUNK)
        content = self._read(block, first * CHUNK, min(last * CHUNK, size) - first * CHUNK)
        for number, crc in enumerate(self._index[f"{name}_crcs"][first:last].tolist()):
            self._checked(content[number * CHUNK :][:CHUNK], crc, f"the {name}")
        return content[start - first * CHUNK : stop - first * CHUNK]

    def _read(self, block: int, skip: int, size: int) -> memoryview:
        return memoryview(self._fetch(self._first_piece + block * BLOCK + skip, size))

    def _checked(self, content: bytes | memoryview, crc: int, what: str) -> bytes | memoryview:
        if crc32(content) != crc:
            raise DamagedSampleError(self.key, f"{what} fails its checksum")
        return content


def read_packed(key: str, sample: PackedSample, *, crop_size: int) -> SampleReader:
    """For a sample that has just been made, and is in no shard."""
    return SampleReader(
        key,
        lambda start, size: sample.body[start : start + size],
        index_bytes=sample.index_bytes,
        index_crc=sample.index_crc,
        crop_size=crop_size,
    )
