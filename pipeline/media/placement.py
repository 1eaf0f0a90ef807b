"""Where on the pictures' clock each decoded frame of sound belongs.

Samples follow each other without a gap, whatever their timestamps say of a single frame: those are rounded, and a live
recorder stamps a frame when it arrives. Samples are moved only where the timestamps disagree with them lastingly, as
after lost packets, or where recordings were joined. Jittering timestamps keep within a band, and a true gap is told by
the whole band moving.
"""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import av
import numpy as np

from .clock import RESTART_S
from .decoding import check_duration

# A disagreement up to this is rounding, and cannot be seen against the lips. One lost AAC packet at 48 kHz is more.
_SLACK_S = 0.02
# A disagreement must hold for this long. Browsers' jitter repeats within 0.3 s.
_LASTING_S = 1.0
# It must also exceed this share of the jitter around it, since a second may not show the jitter's full swing.
_JITTER_MARGIN = 0.5
# Sound that falls back by more than this has reached the pictures' next run.
_JOIN_S = 0.25


class _Stamped(NamedTuple):
    frame: av.AudioFrame
    played_s: float  # the length of all the sound before it
    lag_s: float | None  # its timestamp less `played_s`, which stays the same in unbroken sound


@dataclass(eq=False)
class _Run:
    """Frames without a gap. Two runs are never equal, even if both start at one time."""

    start_s: float
    lag_s: float  # of a frame that lies just where its timestamp says
    opening: list[_Stamped] = field(default_factory=list)  # its first `_LASTING_S`, which shows the jitter's band
    latest: deque[_Stamped] = field(default_factory=deque)  # its last `_LASTING_S` so far

    def add(self, stamped: _Stamped) -> None:
        if not self.opening or stamped.played_s - self.opening[0].played_s <= _LASTING_S:
            self.opening.append(stamped)
        self.latest.append(stamped)
        while stamped.played_s - self.latest[0].played_s > _LASTING_S:
            self.latest.popleft()


def unbroken_runs(
    frames: Iterable[av.AudioFrame], origins_s: Sequence[float]
) -> Iterator[tuple[float, Iterator[av.AudioFrame]]]:
    """Divide a stream's frames into runs without a gap, and yield each with the time at which it starts.

    Args:
        frames: All of one audio stream, in order.
        origins_s: Those of the pictures' `Clock`.

    Raises:
        RefusedVideoError: The sound runs past the limit of a video's length.
    """
    for run, members in itertools.groupby(_with_runs(frames, origins_s), key=lambda member: member[0]):
        yield run.start_s, (frame for _, frame in members)


def _with_runs(frames: Iterable[av.AudioFrame], origins_s: Sequence[float]) -> Iterator[tuple[_Run, av.AudioFrame]]:
    origins = _Origins(origins_s)
    run = None
    for stamped, ahead in _with_frames_ahead(_stamped(frames)):
        if run is None:
            lag_s = stamped.lag_s or 0.0
            run = _Run(lag_s - origins.current_s, lag_s)
        elif shift_s := _lasting_shift_s(stamped, run, ahead):
            origins.follow(shift_s)
            lag_s = run.lag_s + shift_s
            run = _Run(stamped.played_s + lag_s - origins.current_s, lag_s)

        run.add(stamped)
        check_duration(stamped.played_s + run.lag_s - origins.current_s)
        yield run, stamped.frame


class _Origins:
    """Keeps to the origin of the run of pictures that the sound has reached."""

    def __init__(self, origins_s: Sequence[float]) -> None:
        self.current_s, *self._later_s = origins_s

    def follow(self, jump_s: float) -> None:
        """Move on to the next origin if that explains this jump in the timestamps. Otherwise it is a gap or overlap."""
        if self._later_s:
            unexplained_s = jump_s - (self._later_s[0] - self.current_s)
            if jump_s < -_JOIN_S or abs(unexplained_s) < abs(jump_s):
                self.current_s = self._later_s.pop(0)
        elif jump_s < -RESTART_S:
            # The sound alone has restarted, and plays straight on.
            self.current_s += jump_s


def _stamped(frames: Iterable[av.AudioFrame]) -> Iterator[_Stamped]:
    played_s = 0.0
    for frame in frames:
        stamp_s = frame.time
        yield _Stamped(frame, played_s, None if stamp_s is None else stamp_s - played_s)
        played_s += frame.samples / frame.sample_rate


def _with_frames_ahead(frames: Iterator[_Stamped]) -> Iterator[tuple[_Stamped, deque[_Stamped]]]:
    """Each frame, with those that follow it within `_LASTING_S`."""
    ahead: deque[_Stamped] = deque()
    for newest in frames:
        while ahead and newest.played_s - ahead[0].played_s > _LASTING_S:
            yield ahead.popleft(), ahead
        ahead.append(newest)
    while ahead:
        yield ahead.popleft(), ahead


def _lasting_shift_s(stamped: _Stamped, run: _Run, ahead: Iterable[_Stamped]) -> float:
    """How far the timestamps leave the run from this frame on. It is 0 for jitter, which the frames ahead take back."""
    if stamped.lag_s is None:
        return 0.0
    jump_s = stamped.lag_s - run.lag_s
    if abs(jump_s) <= _SLACK_S:
        return 0.0

    def offsets_s(frames: Iterable[_Stamped]) -> np.ndarray:
        """How far these lie from the run in the jump's direction. Those of another recording say nothing of it."""
        jumps_s = np.array([frame.lag_s - run.lag_s for frame in frames if frame.lag_s is not None])
        is_near = np.minimum(np.abs(jumps_s), np.abs(jumps_s - jump_s)) < RESTART_S
        return np.sign(jump_s) * jumps_s[is_near]

    from_here_s = np.append(abs(jump_s), offsets_s(ahead))
    around_s = np.append(offsets_s(run.latest), from_here_s)
    # Gaps add up, however many there are. Only jitter takes back what it gave.
    jitter_s = np.max(np.maximum.accumulate(around_s) - around_s)
    if jitter_s <= _SLACK_S:
        return jump_s if from_here_s.min() > _SLACK_S else 0.0

    # Where the jitter has calmed since the run opened, the band has narrowed with it.
    band_s = offsets_s(run.opening).clip(-jitter_s, jitter_s)
    trailing_edge_shift_s = from_here_s.min() - band_s.min(initial=0)
    past_leading_edge_s = abs(jump_s) - band_s.max(initial=0)
    if min(trailing_edge_shift_s, past_leading_edge_s) <= max(_SLACK_S, _JITTER_MARGIN * jitter_s):
        return 0.0
    return math.copysign(trailing_edge_shift_s, jump_s)
