"""A video's sound as mono samples on the pictures' clock.

`placement` divides the decoded frames into unbroken runs, and tells when each starts. Each run is mixed down and placed
in one waveform, so a gap becomes silence, and later sound covers earlier sound.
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
from .decoding import RefusedVideoError, check_duration, decode_pictures, open_container, video_stream
from .mixdown import Mixdown
from .placement import unbroken_runs
from .waveform import Waveform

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
    antiphase_share: float  # of the sound, in which the right channel was inverted so as not to cancel the left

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

        codec = stream.codec_context.codec.canonical_name
        sample_rate = first.sample_rate
        channels = first.layout.nb_channels
        offset_s = (first.time or 0.0) - origins_s[0]
        check_duration(abs(offset_s))

        waveform = Waveform(spool or Spool())
        mixdown = Mixdown(sample_rate)
        for start_s, run in unbroken_runs(itertools.chain([first], frames), origins_s):
            position = round(start_s * sample_rate)
            for samples in mixdown.mono(run):
                waveform.place(position, samples)
                position += len(samples)
    if len(waveform) == 0:
        return None
    return Sound(waveform, sample_rate, channels, codec, offset_s, mixdown.antiphase_share)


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
    probed_rate = stream.sample_rate
    has_changed_rate = False
    for packet in container.demux(stream):
        num_demuxed += 1
        try:
            frames = stream.decode(packet)
        except av.FFmpegError:
            num_lost += 1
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
    if num_lost > _SPARE_PACKETS + _MAX_LOST_SHARE * num_demuxed:
        num_packets = num_demuxed - 1  # the last is an empty one that flushes the decoder
        raise RefusedVideoError(
            Status.UNREADABLE, f"damaged: {num_lost} of its {num_packets} packets of sound do not decode"
        )
