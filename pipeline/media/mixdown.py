"""Mixing a stream's channels down to mono at one rate, without letting them cancel each other.

A miswired microphone gives left and right opposite signs, and their mean is then silence. Where that is so, the right
channel is inverted before the mix. It is decided a second at a time, since only one of several takes may be affected.
"""

import itertools
from collections.abc import Iterable, Iterator

import av
import numpy as np

# Left and right are in antiphase once their difference has this many times the power of all else, which is 10 dB.
# Wide stereo, whose channels are unrelated, has as much of one as of the other.
_ANTIPHASE_RATIO = 10
# They count as in phase again once all else has this many times its power, so that pauses in speech change nothing.
_IN_PHASE_RATIO = 2
# A difference under this share of full scale, 60 dB down, is hum or dither and decides nothing.
_MIN_AUDIBLE_LEVEL = 0.001
# Power is measured on every so many samples, which is as exact as needed. A prime does not lock onto a test tone.
_POWER_STRIDE = 13


class Mixdown:
    """Mixes the frames of one stream, run after run, to int16 at `sample_rate`."""

    def __init__(self, sample_rate: int) -> None:
        self._sample_rate = sample_rate
        self._is_antiphase = False
        self._mixed_s = 0.0
        self._antiphase_s = 0.0

    @property
    def antiphase_share(self) -> float:
        """The share of the sound so far in which the right channel was inverted."""
        return self._antiphase_s / self._mixed_s if self._mixed_s else 0.0

    def mono(self, frames: Iterable[av.AudioFrame]) -> Iterator[np.ndarray]:
        """Yield the samples of consecutive frames, about a second at a time. Their format may change midway."""
        for _, alike in itertools.groupby(frames, key=_format_of):
            resampler = av.AudioResampler("s16", "mono", self._sample_rate)
            in_phase = map(self._in_phase, _gathered(alike, self._sample_rate))
            flush = [None]
            for frame in itertools.chain(in_phase, flush):
                for mixed in resampler.resample(frame):
                    yield mixed.to_ndarray()[0]

    def _in_phase(self, frame: av.AudioFrame) -> av.AudioFrame:
        """The frame, with its right channel inverted if that would cancel the left."""
        duration_s = frame.samples / frame.sample_rate
        self._mixed_s += duration_s
        if frame.layout.nb_channels < 2:
            return frame

        channels = _channels_of(frame)
        difference_power, other_power = _powers(_mixed_ones(channels, frame.layout))
        if difference_power > max(_ANTIPHASE_RATIO * other_power, _MIN_AUDIBLE_LEVEL**2):
            self._is_antiphase = True
        elif other_power > _IN_PHASE_RATIO * difference_power:
            self._is_antiphase = False

        if self._is_antiphase:
            self._antiphase_s += duration_s
            right = channels[1]
            # Flipping the bits of an integer cannot overflow, and suits unsigned samples too.
            right[:] = -right if right.dtype.kind == "f" else ~right
        return frame


def _format_of(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.sample_rate, frame.format.name, frame.layout.name


def _gathered(frames: Iterable[av.AudioFrame], count: int) -> Iterator[av.AudioFrame]:
    """New frames, joined until they have `count` samples, since the resampler's cost is mostly per call."""
    queue = av.AudioFifo()
    for frame in frames:
        frame.pts = None  # the queue would refuse timestamps that jitter
        queue.write(frame)
        if queue.samples >= count and (gathered := queue.read()):
            yield gathered
    if rest := queue.read():
        yield rest


def _channels_of(frame: av.AudioFrame) -> list[np.ndarray]:
    """A view of each channel's samples in the frame's own memory."""
    dtype = av.audio.frame.format_dtypes[frame.format.name]
    planes = [np.frombuffer(plane, dtype) for plane in frame.planes]  # type: ignore[call-overload]
    if frame.format.is_planar:
        return [plane[: frame.samples] for plane in planes]
    count = frame.layout.nb_channels
    return [planes[0][channel::count][: frame.samples] for channel in range(count)]


def _mixed_ones(channels: list[np.ndarray], layout: av.AudioLayout) -> list[np.ndarray]:
    """All but the subwoofer's channel, which FFmpeg leaves out of the mix."""
    left, right, *others = channels
    names = [channel.name for channel in layout.channels[2:]]
    return [left, right, *(samples for samples, name in zip(others, names, strict=True) if name != "LFE")]


def _powers(channels: list[np.ndarray]) -> tuple[float, float]:
    """The power of the difference of left and right, and that of their mean and the other channels together."""
    levels = np.array([channel[::_POWER_STRIDE] for channel in channels], np.float64)
    if channels[0].dtype.kind != "f":
        levels /= 2 ** (8 * channels[0].itemsize - 1)
    left, right, *others = levels
    # The variance leaves out a constant offset, which unsigned samples have and nobody hears.
    difference_power = np.var((left - right) / 2)
    other_power = np.var((left + right) / 2) + sum(np.var(channel) for channel in others)
    return float(difference_power), float(other_power)
