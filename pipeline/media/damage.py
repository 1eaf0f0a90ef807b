"""Decoding a stream whose packets may be damaged, and telling which of its frames are footage.

A decoder paints over what it cannot read, and predicts later frames from the result. It marks only the first of them.
So a frame is lost if its own packet is damaged, or if a packet that it may be predicted from is: any that was coded
before it, back to the last keyframe shown. A lost frame keeps its place and its time, but has no pixels.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import av
from av.video.frame import PictureType

# The most B-frames that wait for the frame that they are predicted from. H.264 and HEVC reorder no more.
_MAX_WAITING_FRAMES = 16
# In these codecs, no frame is predicted from a B-frame.
_CODECS_WITH_DISPOSABLE_B_FRAMES = ("mpeg1video", "mpeg2video", "mpeg4", "vc1", "wmv3")
# A demuxer marks a hole in its data on a packet up to this many before it, since it must read ahead to end a frame.
_HOLE_MARKED_WITHIN_PACKETS = 2


class ShownFrame(NamedTuple):
    """One step of a video, in the order shown."""

    frame: av.VideoFrame | None  # None where it is lost
    stamp_s: float | None


@dataclass
class _Coded:
    """A packet that has gone into the decoder, and what became of it."""

    packet: av.Packet
    number: int  # in coding order
    keyframes_so_far: int
    frame: av.VideoFrame | None = None
    is_damaged: bool = False

    def is_shown_before(self, other: "_Coded") -> bool:
        # Timestamps may be missing, and may restart at a keyframe.
        if self.keyframes_so_far != other.keyframes_so_far or self.packet.pts is None or other.packet.pts is None:
            return self.number < other.number
        return self.packet.pts < other.packet.pts


def repeats_a_frame(packet: av.Packet) -> bool:
    """Whether this is an empty packet with a time of its own, as Theora writes where the picture does not change."""
    return packet.size == 0 and packet.pts is not None


class CarefulDecoder:
    """Decodes one video stream, once."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._stream = stream
        self._codec = stream.codec_context.codec.canonical_name
        # Each frame then carries the number of its packet.
        stream.codec_context.copy_opaque = True

        self._newest: _Coded | None = None
        self._recent_packets: deque[av.Packet] = deque(maxlen=_HOLE_MARKED_WITHIN_PACKETS)
        self._without_frame: dict[int, _Coded] = {}  # by number: still in the decoder, or never to come out
        self._waiting: deque[_Coded] = deque()  # out of the decoder, and not yet judged
        self._damaged_references: list[int] = []  # the numbers of the damaged packets that others are predicted from
        self._last_shown: av.VideoFrame | None = None
        self._has_started = False
        self._has_shown_a_frame = False

    @property
    def last_packet_is_damaged(self) -> bool:
        return self._newest is not None and self._newest.is_damaged

    def decode(self, packets: Iterable[av.Packet]) -> Iterator[ShownFrame]:
        """Yield every frame of the stream's `packets`, which end with PyAV's empty one."""
        for packet in packets:
            for frame in self._frames_from(packet):
                coded = self._source_of(frame)
                self._waiting.append(coded)
                if not self._may_depend_on_a_frame_to_come(coded):
                    yield from self._release_waiting()
        yield from self._release_waiting()
        yield from self._stand_ins(list(self._without_frame.values()))

    def _frames_from(self, packet: av.Packet) -> list[av.VideoFrame]:
        is_end = packet.size == 0 and not repeats_a_frame(packet)
        if not is_end:
            self._enter(packet)
        if repeats_a_frame(packet):
            return []
        try:
            return self._stream.decode(packet)
        except MemoryError:
            raise
        except av.FFmpegError:
            # A recording of a broadcast begins with packets that need earlier ones. They are no part of the video.
            if self._has_started and self._newest is not None:
                self._mark_damaged(self._newest)
            return []

    def _enter(self, packet: av.Packet) -> None:
        number = self._newest.number + 1 if self._newest else 0
        keyframes_so_far = self._newest.keyframes_so_far if self._newest else 0
        if packet.is_keyframe:
            keyframes_so_far += 1
            self._has_started = True
        if number == 0 and _is_indexed_as_first_keyframe(packet, self._stream):
            self._has_started = True
        if _follows_a_missing_packet(packet, self._recent_packets):
            # The missing one has no number of its own, so the one before stands for it.
            self._damaged_references.append(number - 1)
        self._recent_packets.append(packet)
        packet.opaque = number
        self._newest = _Coded(packet, number, keyframes_so_far)
        self._without_frame[number] = self._newest

    def _source_of(self, frame: av.VideoFrame) -> _Coded:
        """Pair a frame with its packet. A second frame from one packet goes with the newest."""
        assert self._newest is not None
        coded = self._without_frame.pop(frame.opaque, None)  # type: ignore[call-overload]
        if coded is None:
            self._without_frame.pop(self._newest.number, None)
            coded = _Coded(self._newest.packet, self._newest.number, self._newest.keyframes_so_far)
        coded.frame = frame
        self._has_started = True
        if frame.is_corrupt:
            self._mark_damaged(coded)
        return coded

    def _mark_damaged(self, coded: _Coded) -> None:
        coded.is_damaged = True
        if not self._is_disposable(coded):
            self._damaged_references.append(coded.number)

    def _is_disposable(self, coded: _Coded) -> bool:
        """Whether it is known that no frame is predicted from this one."""
        if coded.frame is None or coded.frame.pict_type != PictureType.B:
            return False
        if self._codec == "h264":
            return _holds_no_h264_reference(coded.packet, self._stream)
        return self._codec in _CODECS_WITH_DISPOSABLE_B_FRAMES

    def _may_depend_on_a_frame_to_come(self, coded: _Coded) -> bool:
        """Whether this is a B-frame, and a frame that was coded before it has yet to come out, whole or damaged."""
        assert coded.frame is not None
        if coded.frame.pict_type != PictureType.B or len(self._waiting) > _MAX_WAITING_FRAMES:
            return False
        return any(number < coded.number for number in self._without_frame)

    def _release_waiting(self) -> Iterator[ShownFrame]:
        while self._waiting:
            coded = self._waiting.popleft()
            assert coded.frame is not None
            passed_over = [other for other in self._without_frame.values() if other.is_shown_before(coded)]
            yield from self._stand_ins(passed_over)

            if coded.packet.is_keyframe and coded.frame.pict_type == PictureType.I:
                self._damaged_references = [number for number in self._damaged_references if number >= coded.number]
            self._last_shown = None if self._is_lost(coded) else coded.frame
            self._has_shown_a_frame = True
            yield ShownFrame(self._last_shown, coded.frame.time)

    def _stand_ins(self, frameless: list[_Coded]) -> Iterator[ShownFrame]:
        """The steps that these packets stand for, though the decoder gave no frame for them."""
        for coded in sorted(frameless, key=lambda coded: (coded.keyframes_so_far, coded.packet.pts or 0)):
            del self._without_frame[coded.number]
            packet = coded.packet
            stamp_s = None if packet.pts is None else float(packet.pts * packet.time_base)
            if packet.is_discard:
                continue  # an edit list leaves it out
            # HEVC's decoder leaves out what it cannot decode, with no error. Others leave out only what is no frame.
            is_dropped = self._codec == "hevc" and self._has_shown_a_frame and packet.size > 0
            if is_dropped or self._is_lost(coded):
                self._last_shown = None
                yield ShownFrame(None, stamp_s)
            elif repeats_a_frame(packet) and self._last_shown is not None:
                yield ShownFrame(self._last_shown, stamp_s)

    def _is_lost(self, coded: _Coded) -> bool:
        return coded.is_damaged or any(number < coded.number for number in self._damaged_references)


def _is_indexed_as_first_keyframe(packet: av.Packet, stream: av.VideoStream) -> bool:
    """Whether the container's index starts the video here. The packet's own mark is lost if its header is damaged."""
    return any(entry.is_keyframe and entry.timestamp in (packet.dts, packet.pts) for entry in stream.index_entries[:1])


def _follows_a_missing_packet(packet: av.Packet, recent: Sequence[av.Packet]) -> bool:
    """Whether the demuxer has just marked a hole, and the decoding times skip a step. No decoder notices that."""
    if not any(earlier.is_corrupt for earlier in recent):
        return False
    stamps = [each.dts for each in (*recent, packet) if each.dts is not None]
    if len(stamps) < 3:
        return False
    earlier_step = stamps[-2] - stamps[-3]
    step = stamps[-1] - stamps[-2]
    # Halfway between one step and the two that a missing frame makes.
    return step > 1.5 * earlier_step


def _holds_no_h264_reference(packet: av.Packet, stream: av.VideoStream) -> bool:
    """Whether nothing is left of the packet once FFmpeg has dropped the slices that are no reference."""
    try:
        # Units of types 1 and 5 are the slices.
        without_disposable = av.BitStreamFilterContext("filter_units=discard=nonref:pass_types=1|5", stream)
        # The filter empties the packet that it is given.
        return not without_disposable.filter(av.Packet(bytes(packet)))
    except av.FFmpegError:
        return False
