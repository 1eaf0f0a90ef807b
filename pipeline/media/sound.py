"""A video's sound as mono samples on the pictures' clock.

Decoded frames of sound are laid end to end for as long as their timestamps agree with that. Where they do not, after a
lost packet or where two recordings were joined, a new run starts at the time that the timestamp gives. Each run is
mixed down and placed in one waveform, so a gap becomes silence, and later sound covers earlier sound.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer

from ...core.spool import Spool
from ...manifests.schema import Status
from .clock import RESTART_S
from .decoding import RefusedVideoError, check_duration, decode_pictures, open_container, video_stream
from .waveform import Waveform

# Timestamps are rounded, and jitter in live recordings; samples are moved only for a larger disagreement.
_MAX_JITTER_S = 0.02
# Sound whose timestamps fall back by more than this has reached the pictures' next run.
_JOIN_S = 0.25
# Packets that do not decode become silence, as in a player. A file is refused once it loses more than this share...
_MAX_LOST_SHARE = 0.05
# ...and this many besides, which spares a short clip that was cut in the middle of a packet.
_SPARE_PACKETS = 2


@dataclass(frozen=True)
class Sound:
    """A video's sound, mixed down to one channel."""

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
    """Decode the audio stream that a player would play, at the sample rate that it starts with.

    Args:
        file: A seekable video file.
        origins_s: Those of the pictures' `Clock`. Without them, the first picture is decoded for its timestamp.
        spool: Holds the samples; by default a new one.

    Returns:
        None where the file has no sound, or none from its first picture on.

    Raises:
        RefusedVideoError: The sound cannot be decoded, or lasts too long.
    """
    if not origins_s:
        origins_s = [_first_picture_stamp_s(file)]
    with open_container(file) as container:
        stream = _audio_stream(container)
        if stream is None:
            return None
        frames = _decoded_frames(container, stream)
        first = next(frames, None)
        if first is None:
            return None

        sound = Sound(
            samples=Waveform(spool or Spool()),
            sample_rate=first.sample_rate,
            channels=first.layout.nb_channels,
            codec=stream.codec_context.codec.canonical_name,
            offset_s=(first.time or 0.0) - origins_s[0],
        )
        check_duration(abs(sound.offset_s))
        for start_s, run in _unbroken_runs(first, frames, origins_s):
            position = round(start_s * sound.sample_rate)
            for samples in _mixed_down(run, sound.sample_rate):
                sound.samples.place(position, samples)
                position += len(samples)
    return sound if len(sound.samples) else None


def _first_picture_stamp_s(file: BinaryIO) -> float:
    with closing(decode_pictures(file)) as pictures:  # type: ignore[type-var]
        return next(pictures).stamp_s or 0.0


def _audio_stream(container: InputContainer) -> av.AudioStream | None:
    """FFmpeg's choice for the pictures' programme, or else the first stream that it can decode."""
    if not container.streams.audio:
        return None
    best = container.streams.best("audio", video_stream(container))
    decodable = [stream for stream in container.streams.audio if stream.codec_context is not None]
    if not decodable:
        raise RefusedVideoError(Status.UNREADABLE, "FFmpeg has no decoder for its audio stream")
    return next((stream for stream in decodable if stream is best), decodable[0])


def _decoded_frames(container: InputContainer, stream: av.AudioStream) -> Iterator[av.AudioFrame]:
    """The frames of all packets that decode. Raises at the end if too many did not."""
    num_demuxed = 0
    num_lost = 0
    for packet in container.demux(stream):
        num_demuxed += 1
        try:
            yield from stream.decode(packet)
        except av.FFmpegError:
            num_lost += 1
    if num_lost > _SPARE_PACKETS + _MAX_LOST_SHARE * num_demuxed:
        num_packets = num_demuxed - 1  # the last is an empty one that flushes the decoder
        raise RefusedVideoError(
            Status.UNREADABLE, f"damaged: {num_lost} of its {num_packets} packets of sound do not decode"
        )


def _unbroken_runs(
    first: av.AudioFrame, rest: Iterator[av.AudioFrame], origins_s: Sequence[float]
) -> Iterator[tuple[float, Iterator[av.AudioFrame]]]:
    """Frames that follow on without a gap or a change of format, with the time at which each run starts."""
    timeline = _Timeline(first, origins_s)
    return itertools.groupby(itertools.chain([first], rest), key=timeline.add)


class _Timeline:
    """Where frames of sound belong on the pictures' clock. An origin is the timestamp that stands for time 0."""

    def __init__(self, first: av.AudioFrame, origins_s: Sequence[float]) -> None:
        self._origin_s = origins_s[0]
        self._later_origins_s = list(origins_s[1:])  # one for each break in the pictures' timestamps that is to come
        self._run_start_s = (first.time or 0.0) - self._origin_s
        self._end_s = self._run_start_s  # of the frames so far
        self._format: tuple[int, str, str] | None = None  # of the last frame that came on time

    def add(self, frame: av.AudioFrame) -> float:
        """Take the next frame. Returns the time at which its run starts."""
        drift_s = self._drift_s(frame)
        frame_format = (frame.sample_rate, frame.format.name, frame.layout.name)
        if abs(drift_s) > _MAX_JITTER_S:
            self._start_run(drift_s)
        elif frame_format != self._format:
            self._format = frame_format
            self._start_run(drift_s)
        self._end_s += frame.samples / frame.sample_rate
        check_duration(self._end_s)
        return self._run_start_s

    def _start_run(self, drift_s: float) -> None:
        self._end_s += drift_s
        self._run_start_s = self._end_s

    def _drift_s(self, frame: av.AudioFrame) -> float:
        """How long after the end of the sound so far a frame starts. A break in the timestamps moves the origin."""
        if frame.time is None:
            return 0.0
        drift_s = frame.time - self._origin_s - self._end_s

        if self._later_origins_s and abs(drift_s) > _MAX_JITTER_S:
            drift_from_next_origin_s = drift_s + self._origin_s - self._later_origins_s[0]
            next_origin_fits_better = abs(drift_from_next_origin_s) < abs(drift_s)
            if drift_s < -_JOIN_S or next_origin_fits_better:
                self._origin_s = self._later_origins_s.pop(0)
                return drift_from_next_origin_s
        elif drift_s < -RESTART_S:
            # The sound's timestamps have restarted and the pictures' have not, so the sound plays straight on.
            self._origin_s += drift_s
            return 0.0
        return drift_s


def _mixed_down(frames: Iterator[av.AudioFrame], sample_rate: int) -> Iterator[np.ndarray]:
    """Frames of one format as mono int16 at `sample_rate`, about a second at a time."""
    resampler = av.AudioResampler("s16", "mono", sample_rate)
    flush = [None]
    for joined in itertools.chain(_joined_frames(frames, min_samples=sample_rate), flush):
        for mixed in resampler.resample(joined):
            (samples,) = mixed.to_ndarray()
            yield samples


def _joined_frames(frames: Iterator[av.AudioFrame], *, min_samples: int) -> Iterator[av.AudioFrame | None]:
    """Frames joined until they have `min_samples`, since the resampler's cost is mostly per call."""
    queue = av.AudioFifo()
    for frame in frames:
        frame.pts = None  # the queue would refuse timestamps that jitter
        queue.write(frame)
        if queue.samples >= min_samples:
            yield queue.read()
    if queue.samples:
        yield queue.read()
