"""Mono sound of any length, which waits in a spool and is read a span at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...core.spool import Piece, Spool

# The magnitude of the lowest int16. Dividing by it brings samples into [-1, 1).
FULL_SCALE = 32768
# What is in memory at a time: 22 seconds at 48 kHz, so an ordinary clip is one span.
SPAN_SAMPLES = 2**20


@dataclass(frozen=True, slots=True)
class _Segment:
    """The samples that were placed at `start:stop`."""

    start: int
    stop: int
    content: Piece


class Waveform:
    """int16 samples in a spool. It has a length and is sliced as an array is; where nothing was placed, it is 0."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._segments: list[_Segment] = []  # in the order of placing, so that later ones cover earlier ones
        self._length = 0

    def place(self, start: int, samples: np.ndarray) -> None:
        """Put `samples`, int16 [S], at `start`, over any that are there. Those before 0 are left out."""
        stop = start + len(samples)
        content = self._spool.keep(samples.tobytes())
        self._segments.append(_Segment(start, stop, content))
        self._length = max(self._length, stop)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, span: slice) -> np.ndarray:
        start, stop, _ = span.indices(self._length)
        samples = np.zeros(max(stop - start, 0), np.int16)
        for segment in self._segments:
            if segment.stop <= start or stop <= segment.start:
                continue
            overlap_start = max(segment.start, start)
            overlap_stop = min(segment.stop, stop)
            placed = np.frombuffer(bytes(segment.content), np.int16)
            overlap = placed[overlap_start - segment.start : overlap_stop - segment.start]
            samples[overlap_start - start : overlap_stop - start] = overlap
        return samples


def spans_of(waveform: Waveform | np.ndarray, *, multiple_of: int = 1) -> Iterator[np.ndarray]:
    """All the samples in order. The length of each span but the last is a multiple of `multiple_of`."""
    span_samples = SPAN_SAMPLES - SPAN_SAMPLES % multiple_of
    for start in range(0, len(waveform), span_samples):
        yield waveform[start : start + span_samples]
