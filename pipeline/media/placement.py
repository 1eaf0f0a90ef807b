"""Where on the pictures' clock each decoded frame of sound belongs.

Samples follow each other without a gap, whatever their timestamps say of a single frame: those are rounded, and a live
recorder stamps a frame when it arrives. Samples are moved only where the timestamps disagree with them lastingly, as
after lost packets, or where recordings were joined.
"""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import av
import numpy as np

from .clock import RESTART_S
from .decoding import check_duration

# A disagreement up to this is rounding, and cannot be seen against the lips. One lost AAC packet at 48 kHz is more.
_SLACK_S = 0.02
# A disagreement must hold for this long. Browsers' jitter repeats within 0.3 s.
_LASTING_S = 1.0
# It must also exceed the jitter around it by this factor, since a second may not show the jitter's full swing.
_JITTER_MARGIN = 2
# Sound that falls back by more than this has reached the pictures' next run.
_JOIN_S = 0.25


class _Stamped(NamedTuple):
    frame: av.AudioFrame
    played_s: float  # the length of all the sound before it
    lag_s: float | None  # its timestamp less `played_s`, which stays the same in unbroken sound


@dataclass(frozen=True, eq=False)
class _Run:
    """Tells the frames of one run from the next one's, even if both start at one time."""

    start_s: float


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
    run_lag_s = 0.0  # the lag of a frame that lies just where its timestamp says
    behind: deque[_Stamped] = deque()  # the run's last moment
    for stamped, ahead in _with_frames_ahead(_stamped(frames)):
        if run is None:
            run_lag_s = stamped.lag_s or 0.0
            run = _Run(run_lag_s - origins.current_s)
        elif stamped.lag_s is not None and _is_lasting(stamped.lag_s, run_lag_s, behind, ahead):
            origins.follow(stamped.lag_s - run_lag_s)
            run_lag_s = stamped.lag_s
            run = _Run(stamped.played_s + run_lag_s - origins.current_s)
            behind.clear()

        behind.append(stamped)
        while stamped.played_s - behind[0].played_s > _LASTING_S:
            behind.popleft()
        check_duration(stamped.played_s + run_lag_s - origins.current_s)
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


def _is_lasting(lag_s: float, run_lag_s: float, behind: Iterable[_Stamped], ahead: Iterable[_Stamped]) -> bool:
    """Whether a frame's lag differs from its run's, by more than jitter, and the frames ahead agree with it."""
    jump_s = lag_s - run_lag_s
    if abs(jump_s) <= _SLACK_S:
        return False

    def offsets_s(frames: Iterable[_Stamped]) -> np.ndarray:
        """How far these lie from the run in the jump's direction. Those of another recording say nothing of it."""
        jumps_s = np.array([frame.lag_s - run_lag_s for frame in frames if frame.lag_s is not None])
        is_near = np.minimum(np.abs(jumps_s), np.abs(jumps_s - jump_s)) < RESTART_S
        return np.sign(jump_s) * jumps_s[is_near]

    from_here_s = np.append(abs(jump_s), offsets_s(ahead))
    around_s = np.append(offsets_s(behind), from_here_s)
    # Gaps add up, however many there are. Only jitter takes back what it gave.
    jitter_s = np.max(np.maximum.accumulate(around_s) - around_s)
    return bool(from_here_s.min() > max(_SLACK_S, _JITTER_MARGIN * jitter_s))
