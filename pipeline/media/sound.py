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
from .decoding import RefusedVideoError, check_duration, decode_pictures, open_container, video_stream
from .mixdown import Mixdown
from .placement import unbroken_runs

SILENCE_DB = 20
MIN_SILENCE_S = 0.02
_LEVEL_STEP_S = 0.005
# Packets that do not decode become silence, as in a player, unless there are more than a few.
_SPARE_PACKETS, _MAX_LOST_SHARE = 2, 0.05


@dataclass(frozen=True)
class Sound:
    samples: Waveform  # sample 0 at the first frame; zeros where the file has no sound
    sample_rate: int
    channels: int  # in the file
    codec: str
    offset_s: float  # where the file's sound starts; negative before the first frame
    antiphase_share: float = 0.0  # of the sound, in which the right channel was inverted lest it cancel the left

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
        mixdown = Mixdown(rate)
        for start_s, run in unbroken_runs(itertools.chain([first], frames), origins_s):
            position = round(start_s * rate)
            for samples in mixdown.mono(run):
                waveform.place(position, samples)
                position += len(samples)
        codec = stream.codec_context.codec.canonical_name
    return Sound(waveform, rate, channels, codec, offset_s, mixdown.antiphase_share) if len(waveform) else None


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
    probed_rate = stream.sample_rate
    has_changed_rate = False
    for packet in container.demux(stream):
        count += 1
        try:
            frames = stream.decode(packet)
        except av.FFmpegError:
            lost += 1
            continue
        for frame in frames:
            # MPEG audio's decoder labels the first frame at a new rate with the old one.
            frame.sample_rate = stream.sample_rate
            if frame.sample_rate != probed_rate:
                has_changed_rate = True
            # A packet without a place in the file has no timestamp either. FFmpeg counts one up, at the old rate.
            if has_changed_rate and packet.pos is None:
                frame.pts = None
            yield frame
    if lost > _SPARE_PACKETS + _MAX_LOST_SHARE * count:
        raise RefusedVideoError(Status.UNREADABLE, f"damaged: {lost} of its {count - 1} packets of sound do not decode")
