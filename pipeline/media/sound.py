"""A video's sound as mono samples on the pictures' clock, and the silence at its ends."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer

from ...manifests.schema import Status
from ..spool import Spool
from ..waveform import Waveform, spans_of
from .clock import RESTART_S
from .decoding import RefusedVideoError, check_duration, decode_pictures, open_container, video_stream

SILENCE_DB = 20
MIN_SILENCE_S = 0.02
_LEVEL_STEP_S = 0.005
# Timestamps are rounded, and jitter in live recordings; samples are moved only for a larger disagreement.
_SLACK_S = 0.02
_JOIN_S = 0.25  # sound that falls back by more than this has reached the pictures' next run
# Packets that do not decode become silence, as in a player, unless there are more than a few.
_SPARE_PACKETS, _MAX_LOST_SHARE = 2, 0.05


@dataclass(frozen=True)
class Sound:
    samples: Waveform  # sample 0 at the first frame; zeros where the file has no sound
    sample_rate: int
    channels: int  # in the file
    codec: str
    offset_s: float  # where the file's sound starts; negative before the first frame

    @functools.cached_property
    def waveform(self) -> np.ndarray:
        """All the samples in memory, int16 [S]."""
        return self.samples[:]


def read_sound(file: BinaryIO, *, origins_s: Sequence[float] = (), spool: Spool | None = None) -> Sound | None:
    """The stream that a player plays, or None. `origins_s` are those of the pictures' `Clock`, where it is known."""
    if not origins_s:
        with closing(decode_pictures(file)) as pictures:  # type: ignore[type-var]
            origins_s = [next(pictures).stamp_s or 0.0]
    with open_container(file) as container:
        if not container.streams.audio:
            return None
        best = container.streams.best("audio", video_stream(container))  # of the same programme
        stream = max(container.streams.audio, key=lambda stream: (stream.codec_context is not None, stream is best))
        if stream.codec_context is None:
            raise RefusedVideoError(Status.UNREADABLE, "FFmpeg has no decoder for its audio stream")
        frames = _frames(container, stream)
        if (first := next(frames, None)) is None:
            return None
        rate, channels, offset_s = first.sample_rate, first.layout.nb_channels, (first.time or 0.0) - origins_s[0]
        check_duration(abs(offset_s))
        waveform = Waveform(spool or Spool())
        for start_s, run in _unbroken_runs(first, frames, origins_s):
            position = round(start_s * rate)
            for samples in _mono(run, rate):
                waveform.place(position, samples)
                position += len(samples)
        codec = stream.codec_context.codec.canonical_name
    return Sound(waveform, rate, channels, codec, offset_s) if len(waveform) else None


def peak_level(waveform: Waveform) -> float:
    """The loudest sample, as a share of full scale."""
    return max(max(int(span.max()), -int(span.min())) for span in spans_of(waveform)) / 32768


def edge_silence_s(waveform: Waveform | np.ndarray, sample_rate: int) -> tuple[float, float]:
    """How long the start and the end stay 20 dB under the loudest 20 ms; 0 where that is less than 20 ms.

    Where there is no sound at all, all of it is leading silence.
    """
    step = max(1, round(_LEVEL_STEP_S * sample_rate))
    power = np.concatenate([_power(samples, step) for samples in spans_of(waveform, multiple_of=step)])
    span = round(MIN_SILENCE_S / _LEVEL_STEP_S)
    loudest = np.convolve(power, np.ones(span) / span).max()
    loud = np.flatnonzero(power > loudest / 10 ** (SILENCE_DB / 10))
    if not len(loud):
        return len(waveform) / sample_rate, 0.0
    leading, trailing = int(loud[0]) * step, len(waveform) - (int(loud[-1]) + 1) * step
    return (
        leading / sample_rate if leading >= span * step else 0.0,
        trailing / sample_rate if trailing >= span * step else 0.0,
    )


def _power(samples: np.ndarray, step: int) -> np.ndarray:
    """The sum of squares of every `step` samples."""
    blocks = np.pad(samples, (0, -len(samples) % step)).reshape(-1, step)
    return np.einsum("ij,ij->i", blocks, blocks, dtype=np.float32, casting="unsafe")


def _frames(container: InputContainer, stream: av.AudioStream) -> Iterator[av.AudioFrame]:
    count = lost = 0
    for packet in container.demux(stream):
        count += 1
        try:
            yield from stream.decode(packet)
        except av.FFmpegError:
            lost += 1
    if lost > _SPARE_PACKETS + _MAX_LOST_SHARE * count:
        raise RefusedVideoError(Status.UNREADABLE, f"damaged: {lost} of its {count - 1} packets of sound do not decode")


def _unbroken_runs(
    first: av.AudioFrame, rest: Iterator[av.AudioFrame], origins_s: Sequence[float]
) -> Iterator[tuple[float, Iterator[av.AudioFrame]]]:
    """Frames that follow on without a gap or a change of format, with the time at which each run starts."""
    origin_s, *later_s = origins_s
    run_start_s = end_s = (first.time or 0.0) - origin_s
    form = None

    def run_of(frame: av.AudioFrame) -> float:
        nonlocal run_start_s, end_s, origin_s, form
        drift_s = 0.0 if frame.time is None else frame.time - origin_s - end_s
        if later_s and abs(drift_s) > _SLACK_S:
            rejoined_s = drift_s + origin_s - later_s[0]
            if drift_s < -_JOIN_S or abs(rejoined_s) < abs(drift_s):
                origin_s, drift_s = later_s.pop(0), rejoined_s
        elif drift_s < -RESTART_S:
            origin_s, drift_s = origin_s + drift_s, 0.0
        if abs(drift_s) > _SLACK_S or form != (form := (frame.sample_rate, frame.format.name, frame.layout.name)):
            run_start_s = end_s = end_s + drift_s
        end_s += frame.samples / frame.sample_rate
        check_duration(end_s)
        return run_start_s

    return itertools.groupby(itertools.chain([first], rest), run_of)


def _mono(frames: Iterator[av.AudioFrame], sample_rate: int) -> Iterator[np.ndarray]:
    """The frames mixed down to int16, about a second at a time."""
    resampler = av.AudioResampler("s16", "mono", sample_rate)
    flush = [None]
    for gathered in itertools.chain(_gathered(frames, sample_rate), flush):
        for mixed in resampler.resample(gathered):
            yield mixed.to_ndarray()[0]


def _gathered(frames: Iterator[av.AudioFrame], count: int) -> Iterator[av.AudioFrame | None]:
    """Frames joined until they have `count` samples, since the resampler's cost is mostly per call."""
    queue = av.AudioFifo()
    for frame in frames:
        frame.pts = None
        queue.write(frame)
        if queue.samples >= count:
            yield queue.read()
    if queue.samples:
        yield queue.read()
