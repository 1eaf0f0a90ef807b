"""Mono sound of any length, which is read a span at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .spool import Piece, Spool

# 22 seconds at 48 kHz, so an ordinary clip is one span.
SPAN_SAMPLES = 2**20


@dataclass(frozen=True, slots=True)
class _Run:
    start: int
    stop: int
    samples: Piece


class Waveform:
    """int16 samples in a spool. It has a length and is sliced as an array is; where nothing was placed, it is 0."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._runs: list[_Run] = []
        self._length = 0

    def place(self, start: int, samples: np.ndarray) -> None:
        """Put `samples` at `start`, over any that are there. Those before 0 are left out."""
        run = _Run(start, start + len(samples), self._spool.keep(samples.tobytes()))
        self._runs.append(run)
        self._length = max(self._length, run.stop)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, span: slice) -> np.ndarray:
        start, stop, _ = span.indices(self._length)
        out = np.zeros(max(stop - start, 0), np.int16)
        for run in self._runs:
            if run.start < stop and start < run.stop:
                low = max(run.start, start)
                high = min(run.stop, stop)
                samples = np.frombuffer(bytes(run.samples), np.int16)
                out[low - start : high - start] = samples[low - run.start : high - run.start]
        return out


def spans_of(waveform: Waveform | np.ndarray, *, multiple_of: int = 1) -> Iterator[np.ndarray]:
    """All the samples in order. The length of each span but the last is a multiple of `multiple_of`."""
    size = SPAN_SAMPLES // multiple_of * multiple_of
    for start in range(0, len(waveform), size):
        yield waveform[start : start + size]
