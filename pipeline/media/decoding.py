"""Opening a video file safely, checking that it is whole and within limits, and decoding its pictures.

A file is read twice. `inspect_video` walks its packets, which is quick, and refuses a truncated or oversized file
before any work is spent on it. `decode_pictures` then yields its frames.
"""

import io
import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

import av
from av.container import InputContainer

from ...core.errors import AvshardsError
from ...manifests.schema import Status
from .clock import Pauses, SoundStamp, broadcast_pauses, clock_of, usual_step_s
from .colour import unsupported_matrix
from .damage import CarefulDecoder, ShownFrame, repeats_a_frame
from .picture import Display, Picture, damaged_pictures
from .truncation import lacks_its_ending, matroska_breaks_off

# These limits bound the temporary space, memory and time that one file can take from a worker.
MAX_FILE_BYTES = 32 * 2**30
MAX_PIXELS = 8192 * 4608  # 8K
MAX_DURATION_S = 3600
MAX_FRAMES = 220_000  # a little over an hour at 60 frames a second
# A video that was cut to an hour may run a few frames over.
_DURATION_SLACK_S = 1

# Containers that hold their own media. Playlists and concat lists would make FFmpeg read other files or addresses.
_ALLOWED_FORMATS = (
    "mov,matroska,avi,mpeg,mpegts,mpegvideo,flv,asf,rm,ogg,mxf,nut,dv,gif,ivf,yuv4mpegpipe,h264,hevc,m4v,"
    "mp3,wav,flac,aac"
)
# MPEG-TS and MPEG-PS, in which recordings are joined by putting them end to end.
_BROADCAST_FORMATS = ("mpegts", "mpeg")
# Where a broadcast format's timestamps leap by more than this, FFmpeg too plays straight on.
_MAX_BROADCAST_GAP_S = 10.0
# These state no length for a frame, so a damaged last one is the only sign that the file was cut.
_FORMATS_WITHOUT_FRAME_LENGTHS = (*_BROADCAST_FORMATS, "mpegvideo", "h264", "hevc", "m4v")
# A video that has lost more than this share of its frames is refused.
_MAX_LOST_SHARE = 0.5
# The rate of a stream that states none and has no timestamps, as in FFmpeg.
_DEFAULT_FRAME_RATE = 25

# Frames are decoded this many ahead: about a second of video.
_BURST_FRAMES = 24
# Frames larger than 1080p are decoded fewer at a time, so that a burst takes no more memory than this many pixels.
_BURST_PIXELS = 50_000_000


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
    pauses: Pauses


@dataclass(frozen=True)
class _Packets:
    """What a walk over a file's packets finds."""

    stamps_s: list[float | None]  # the decoding time of each packet of the video stream
    sound_stamps: dict[int, list[SoundStamp]]  # the same for each audio stream, in a broadcast format only
    stream_bytes: int  # the sizes of the video packets together
    stream_end: int  # where in the file the last of them ends
    any_cut_short: bool  # in any stream


@contextmanager
def open_container(file: BinaryIO) -> Iterator[InputContainer]:
    """Open `file` from its start, so that FFmpeg reads nothing else.

    Raises:
        RefusedVideoError: FFmpeg fails to open the file, or fails within the `with` block.
    """
    file.seek(0)
    options = {"format_whitelist": _ALLOWED_FORMATS, "protocol_whitelist": "none"}
    try:
        container = av.open(file, "r", container_options=options, metadata_errors="replace")
    except av.FFmpegError as error:
        raise _unreadable(f"not a video file, or cut off before its index: {error.strerror}") from error
    with container:
        try:
            yield container
        except av.FFmpegError as error:
            raise _unreadable(f"damaged or truncated: {error.strerror}") from error


def video_stream(container: InputContainer) -> av.VideoStream:
    """The stream that a player shows, set to decode on one thread.

    Cover art is never chosen, and a thumbnail only where there is no other.

    Raises:
        RefusedVideoError: There is no such stream, or no decoder for it.
    """
    ffmpegs_choice = container.streams.best("video")
    cover_art = av.stream.Disposition.attached_pic
    candidates = [stream for stream in container.streams.video if cover_art not in stream.disposition]
    if not candidates:
        if container.streams.audio:
            raise _unreadable("it has no video stream, only audio")
        raise _unreadable("it has no video stream")

    def preference(stream: av.VideoStream) -> tuple[bool, bool, bool]:
        has_decoder = stream.codec_context is not None
        is_thumbnail = stream.frames == 1
        return has_decoder, not is_thumbnail, stream is ffmpegs_choice

    chosen = max(candidates, key=preference)
    if chosen.codec_context is None:
        raise _unreadable("FFmpeg has no decoder for its video stream")
    chosen.codec_context.thread_count = 1
    return chosen


def inspect_video(file: BinaryIO) -> VideoFacts:
    """Walk a file's packets without decoding them. Its header's frame count and duration are not trusted.

    Raises:
        RefusedVideoError: The file is no video, is truncated, or is past a limit.
    """
    file_bytes = file.seek(0, io.SEEK_END)
    # The log begins first, since opening a short file already reads it to its end.
    with _logged_errors() as log, open_container(file) as container:
        stream = video_stream(container)
        format_name = container.format.name
        _check_size(stream.width, stream.height)
        packets = _walk_packets(container, stream)
        if (
            packets.any_cut_short
            or _falls_short_of_header(stream, packets, format_name, file_bytes)
            or (_matroska_reports_a_cut(log, format_name) and matroska_breaks_off(file))
            or lacks_its_ending(file, format_name)
        ):
            raise _unreadable(f"truncated: the data breaks off after {len(packets.stamps_s)} frames")

        frame_step_s = usual_step_s(packets.stamps_s) or _stated_step_s(stream)
        pauses = Pauses()
        if format_name in _BROADCAST_FORMATS:
            # In a very slow video, an ordinary step must not count as a leap.
            max_gap_s = max(_MAX_BROADCAST_GAP_S, 2 * frame_step_s)
            pauses = broadcast_pauses(packets.stamps_s, packets.sound_stamps.values(), max_gap_s)
        clock = clock_of(packets.stamps_s, frame_step_s, pauses)
        check_duration(clock.times_s.max(initial=0))
        return VideoFacts(stream.codec_context.codec.canonical_name, packets.stream_bytes, frame_step_s, pauses)


def check_duration(duration_s: float) -> None:
    """Raise `RefusedVideoError` if a video of this length is past the limit."""
    if duration_s > MAX_DURATION_S + _DURATION_SLACK_S:
        raise RefusedVideoError(Status.TOO_LARGE, f"it lasts {duration_s:.0f} s, and the limit is {MAX_DURATION_S} s")


def decode_pictures(file: BinaryIO) -> Iterator[Picture]:
    """Yield every frame in the order shown, at the size of the first, with the container's own timestamps.

    A frame that is damaged, or is predicted from one that is, comes as a black picture with `is_damaged` set.

    Raises:
        RefusedVideoError: A frame is too large, the last breaks off, most are damaged, or there is none.
    """
    with open_container(file) as container:
        stream = video_stream(container)
        display = None
        # Lost frames wait for the next intact one, since their size is unknown until there has been one.
        lost_stamps_s = []
        for frame, stamp_s in _in_bursts(_checked_frames(container, stream)):
            if frame is None:
                lost_stamps_s.append(stamp_s)
                continue
            if display is None:
                display = _checked_display(frame, stream, size=None)
            elif not display.suits(frame):
                display = _checked_display(frame, stream, size=display.size)
            if lost_stamps_s:
                yield from damaged_pictures(display.size, lost_stamps_s)
                lost_stamps_s = []
            yield Picture(frame, display, stamp_s)
        if display is None:
            raise _unreadable("its video stream holds no frame that decodes")
        if lost_stamps_s:
            yield from damaged_pictures(display.size, lost_stamps_s)


def _walk_packets(container: InputContainer, stream: av.VideoStream) -> _Packets:
    is_broadcast = container.format.name in _BROADCAST_FORMATS
    tick_s = float(stream.time_base or 0)
    stamps_s: list[float | None] = []
    sound_stamps = defaultdict(list)
    stream_bytes = 0
    stream_end = 0
    streams_cut_short = set()
    for packet in container.demux():
        if packet.is_corrupt:
            streams_cut_short.add(packet.stream_index)
        elif is_broadcast and packet.size > 0:
            # These formats also mark a packet where recordings were joined, so only a stream's last one counts.
            streams_cut_short.discard(packet.stream_index)

        if is_broadcast and packet.stream.type == "audio" and packet.dts is not None:
            sound_stamp = SoundStamp(packet.dts * float(packet.time_base), frames_before=len(stamps_s))
            sound_stamps[packet.stream_index].append(sound_stamp)
        if packet.stream is stream and (packet.size > 0 or repeats_a_frame(packet)):
            stamps_s.append(None if packet.dts is None else packet.dts * tick_s)
            stream_bytes += packet.size
            stream_end = (packet.pos or 0) + packet.size
            if len(stamps_s) > MAX_FRAMES:
                raise RefusedVideoError(Status.TOO_LARGE, f"it has more than the limit of {MAX_FRAMES:,} frames")
    return _Packets(stamps_s, sound_stamps, stream_bytes, stream_end, any_cut_short=bool(streams_cut_short))


def _falls_short_of_header(stream: av.VideoStream, packets: _Packets, format_name: str, file_bytes: int) -> bool:
    """Whether the file holds less than its index or header calls for."""
    if any(last_entry.pos + last_entry.size > file_bytes for last_entry in stream.index_entries[-1:]):
        return True
    if format_name == "mxf":
        # Its duration is counted in frames.
        return len(packets.stamps_s) < (stream.duration or 0)
    if format_name == "yuv4mpegpipe":
        # It holds only frames of one size, so more than a few stray bytes are part of one.
        return file_bytes - packets.stream_end >= len(b"FRAME\n")
    return False


def _matroska_reports_a_cut(log: list[tuple[int, str, str]], format_name: str) -> bool:
    """Whether Matroska's demuxer ran out of data. It says so only in the log, and says it of a stray byte too."""
    messages = "".join(message for _, _, message in log)
    return format_name == "matroska,webm" and ("ended prematurely" in messages or "Truncating packet" in messages)


def _stated_step_s(stream: av.VideoStream) -> float:
    frame_rate = stream.codec_context.framerate or stream.guessed_rate or _DEFAULT_FRAME_RATE
    return float(1 / frame_rate)


def _checked_frames(container: InputContainer, stream: av.VideoStream) -> Iterator[ShownFrame]:
    """Yield the stream's frames, and then refuse the video if it proved truncated or mostly lost."""
    decoder = CarefulDecoder(stream)
    num_frames = 0
    num_lost = 0
    for shown in decoder.decode(_video_packets(container, stream)):
        num_frames += 1
        if shown.frame is None:
            num_lost += 1
        yield shown
    if decoder.last_packet_is_damaged and container.format.name in _FORMATS_WITHOUT_FRAME_LENGTHS:
        raise _unreadable(f"truncated: the data breaks off within the last of {num_frames} frames")
    if num_lost > _MAX_LOST_SHARE * num_frames:
        raise _unreadable(f"damaged: {num_lost} of its {num_frames} frames are lost")


def _video_packets(container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    is_avi = container.format.name == "avi"
    b_frame_delay = None
    for packet in container.demux(stream):
        # AVI has no presentation times. FFmpeg's guesses run late by the B-frame delay, which the sound does not share.
        if is_avi and packet.pts is not None and packet.dts is not None:
            if b_frame_delay is None:
                b_frame_delay = packet.pts - packet.dts
            packet.pts -= b_frame_delay
        yield packet


def _in_bursts(frames: Iterator[ShownFrame]) -> Iterator[ShownFrame]:
    """Yield the same frames, but decode many in a row before the caller works on them.

    Decoding a frame empties the processor's caches, which makes the small steps between frames ten times slower.
    """
    for first in frames:
        yield first
        if first.frame is not None:
            burst_length = min(_BURST_FRAMES, _BURST_PIXELS // (first.frame.width * first.frame.height))
            # Building the list is what decodes the whole burst at once.
            yield from list(itertools.islice(frames, burst_length))


def _checked_display(frame: av.VideoFrame, stream: av.VideoStream, *, size: tuple[int, int] | None) -> Display:
    _check_size(frame.width, frame.height)
    if matrix := unsupported_matrix(frame):
        raise _unreadable(f"its colours are coded as {matrix}, which is not supported; convert it to BT.709")
    display = Display(frame, pixel_aspect=float(stream.sample_aspect_ratio or 1), size=size)
    # Oblong pixels can make a frame far larger as displayed.
    _check_size(*display.size)
    return display


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        cause = f"its frames are {width}×{height}, and the limit is {MAX_PIXELS:,} pixels"
        raise RefusedVideoError(Status.TOO_LARGE, cause)


def _unreadable(cause: str) -> RefusedVideoError:
    return RefusedVideoError(Status.UNREADABLE, cause)


@contextmanager
def _logged_errors() -> Iterator[list[tuple[int, str, str]]]:
    """Collect the errors that FFmpeg logs, each as its level, its source and its message."""
    former_level = av.logging.get_level()
    former_skip_repeated = av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as log:
            yield log
    finally:
        av.logging.set_level(former_level)
        av.logging.set_skip_repeated(former_skip_repeated)
