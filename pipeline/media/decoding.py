"""Opening a video file safely, checking that it is whole and within limits, and decoding its pictures."""

import io
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

import av
from av.container import InputContainer

from ...core.errors import AvshardsError
from ...manifests.schema import Status
from .clock import clock_of, usual_step_s
from .picture import Display, Picture
from .truncation import lacks_its_ending

MAX_FILE_BYTES = 32 * 2**30
MAX_PIXELS = 8192 * 4608
MAX_DURATION_S = 3600
MAX_FRAMES = 220_000
# Where a broadcast format's timestamps leap by more than this, FFmpeg too plays straight on.
_MAX_GAP_S = {"mpegts": 10.0, "mpeg": 10.0}
_BURST_FRAMES, _BURST_PIXELS = 24, 50_000_000
# Containers that hold their own media. Playlists and concat lists would make FFmpeg read other files or addresses.
_FORMATS = (
    "mov,matroska,avi,mpeg,mpegts,mpegvideo,flv,asf,rm,ogg,mxf,nut,dv,gif,ivf,yuv4mpegpipe,h264,hevc,m4v,"
    "mp3,wav,flac,aac"
)


class RefusedVideoError(AvshardsError):
    """The file itself is at fault, and gets this status."""

    def __init__(self, status: Status, cause: str) -> None:
        super().__init__(cause)
        self.status = status


@dataclass(frozen=True)
class VideoFacts:
    """What the packets of the video stream tell before any is decoded."""

    codec: str
    stream_bytes: int
    frame_step_s: float  # the usual time from one frame to the next
    max_gap_s: float  # the longest step in the timestamps that is a pause


@contextmanager
def open_container(file: BinaryIO) -> Iterator[InputContainer]:
    """Open `file` from its start. FFmpeg reads nothing else, and its errors become `RefusedVideoError`."""
    file.seek(0)
    options = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
    try:
        container = av.open(file, "r", container_options=options, metadata_errors="replace")
    except av.FFmpegError as error:
        raise RefusedVideoError(
            Status.UNREADABLE, f"not a video file, or cut off before its index: {error.strerror}"
        ) from error
    with container:
        try:
            yield container
        except av.FFmpegError as error:
            raise RefusedVideoError(Status.UNREADABLE, f"damaged or truncated: {error.strerror}") from error


def video_stream(container: InputContainer) -> av.VideoStream:
    """The stream that a player shows. Cover art is not one, and a thumbnail only where there is no other."""
    best = container.streams.best("video")
    moving = [
        stream for stream in container.streams.video if av.stream.Disposition.attached_pic not in stream.disposition
    ]
    if not moving:
        raise RefusedVideoError(
            Status.UNREADABLE, "it has no video stream" + ", only audio" * bool(container.streams.audio)
        )
    stream = max(moving, key=lambda stream: (stream.codec_context is not None, stream.frames != 1, stream is best))
    if stream.codec_context is None:
        raise RefusedVideoError(Status.UNREADABLE, "FFmpeg has no decoder for its video stream")
    stream.codec_context.thread_count = 1
    return stream


def inspect_video(file: BinaryIO) -> VideoFacts:
    """Walk the packets without decoding, to refuse a truncated or oversized file quickly. Headers are not trusted."""
    file_bytes = file.seek(0, io.SEEK_END)
    with open_container(file) as container, _ffmpeg_errors() as errors:
        stream, name = video_stream(container), container.format.name
        tick_s = float(stream.time_base or 0)
        _check_size(stream.width, stream.height)
        stamps_s: list[float | None] = []
        stream_bytes, stream_end, cut_short = 0, 0, {}
        for packet in container.demux():
            # Broadcast formats also mark a packet where recordings were joined, so only their last one counts.
            if packet.is_corrupt or (packet.size and name in _MAX_GAP_S):
                cut_short[packet.stream_index] = packet.is_corrupt
            if packet.stream is stream and packet.size:
                stream_bytes, stream_end = stream_bytes + packet.size, (packet.pos or 0) + packet.size
                stamps_s.append(None if packet.dts is None else packet.dts * tick_s)
                if len(stamps_s) > MAX_FRAMES:
                    raise RefusedVideoError(Status.TOO_LARGE, f"it has more than the limit of {MAX_FRAMES:,} frames")
        if (
            any(cut_short.values())
            or any(entry.pos + entry.size > file_bytes for entry in stream.index_entries[-1:])
            or any("ended prematurely" in message for *_, message in errors)
            or lacks_its_ending(file, name)
            or (name == "mxf" and len(stamps_s) < (stream.duration or 0))
            or (name == "yuv4mpegpipe" and stream_end < file_bytes)
        ):
            raise RefusedVideoError(Status.UNREADABLE, f"truncated: the data breaks off after {len(stamps_s)} frames")

        step_s = usual_step_s(stamps_s) or float(1 / (stream.codec_context.framerate or stream.guessed_rate or 25))
        max_gap_s = max(_MAX_GAP_S.get(name, math.inf), 2 * step_s)
        check_duration(clock_of(stamps_s, step_s, max_gap_s).times_s.max(initial=0))
        return VideoFacts(stream.codec_context.codec.canonical_name, stream_bytes, step_s, max_gap_s)


def check_duration(duration_s: float) -> None:
    if duration_s > MAX_DURATION_S + 1:
        raise RefusedVideoError(Status.TOO_LARGE, f"it lasts {duration_s:.0f} s, and the limit is {MAX_DURATION_S} s")


def decode_pictures(file: BinaryIO) -> Iterator[Picture]:
    """Every frame in the order shown, at the size of the first, with the container's own timestamps."""
    with open_container(file) as container:
        stream, display = video_stream(container), None
        for number, frame in enumerate(_in_bursts(_frames(container, stream))):
            if frame.is_corrupt:
                raise RefusedVideoError(
                    Status.UNREADABLE, f"damaged or truncated: frame {number} does not decode whole"
                )
            if display is None or not display.suits(frame):
                _check_size(frame.width, frame.height)
                aspect = float(stream.sample_aspect_ratio or 1)
                display = Display(frame, pixel_aspect=aspect, size=display.size if display else None)
                _check_size(*display.size)
            yield Picture(frame, display)
        if display is None:
            raise RefusedVideoError(Status.UNREADABLE, "its video stream holds no frame that decodes")


def _frames(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    delay, started = None, False
    for packet in container.demux(stream):
        # AVI has no presentation times. FFmpeg's guesses run late by the B-frame delay, which the sound does not share.
        if container.format.name == "avi" and packet.pts is not None and packet.dts is not None:
            delay = packet.pts - packet.dts if delay is None else delay
            packet.pts -= delay
        started |= packet.is_keyframe
        try:
            yield from stream.decode(packet)
        except av.InvalidDataError:
            # A recording of a broadcast begins with packets that need earlier ones.
            if started:
                raise


def _in_bursts(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Decoding a frame empties the processor's caches, which makes the small steps between frames ten times slower."""
    for first in frames:
        yield first
        yield from list(itertools.islice(frames, min(_BURST_FRAMES, _BURST_PIXELS // (first.width * first.height))))


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise RefusedVideoError(
            Status.TOO_LARGE, f"its frames are {width}×{height}, and the limit is {MAX_PIXELS:,} pixels"
        )


@contextmanager
def _ffmpeg_errors() -> Iterator[list[tuple[int, str, str]]]:
    """Matroska's demuxer reports a truncated file only in the log."""
    level, skipping = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as errors:
            yield errors
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skipping)
