"""From a container's timestamps, which may be missing, shuffled or broken, to the times at which frames are shown.

Missing timestamps are filled in from the nearest earlier one. The frames are then divided into unbroken runs, wherever
the timestamps restart or leap. Each run is sorted, and placed one frame step after the run before it.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# Timestamps that fall back by more than this have restarted, as where recordings were joined. A smaller step back is
# only a frame in coding order.
RESTART_S = 1.0


@dataclass(frozen=True)
class Clock:
    """When a video's frames are shown, and how that relates to the timestamps, by which the sound is placed."""

    times_s: np.ndarray  # [T], increasing from 0
    origins_s: list[float]  # for each unbroken run of frames, a timestamp less its time


@dataclass(frozen=True)
class Pauses:
    """Tells a pause in the pictures from a leap of the timestamps. By default every step forward is a pause."""

    max_gap_s: float = math.inf  # a step up to this is always a pause
    freezes_s: Sequence[tuple[float, float]] = ()  # the timestamps around each longer step that is a pause too

    def is_freeze(self, start_s: float, end_s: float) -> bool:
        """Whether the step between two timestamps is one of the freezes, whose timestamps may differ a little."""
        return any(_covers_most(freeze_s, start_s, end_s) for freeze_s in self.freezes_s)


class SoundStamp(NamedTuple):
    """The timestamp of a packet of sound, and its place in the file."""

    stamp_s: float
    frames_before: int


def broadcast_pauses(
    stamps_s: Sequence[float | None], sounds: Iterable[Sequence[SoundStamp]], max_gap_s: float
) -> Pauses:
    """Find the long steps between pictures during which the sound runs on, so that the time did pass.

    Args:
        stamps_s: Each frame's timestamp, or None where it has none, in the order of the file.
        sounds: The packets of each audio stream, likewise. Each has at least one.
        max_gap_s: The longest step, in pictures or sound, that is never a leap.
    """
    stamps = np.array(stamps_s, np.float64)
    stamped_frames = np.flatnonzero(np.isfinite(stamps))
    long_steps = np.flatnonzero(np.diff(stamps[stamped_frames]) > max_gap_s)
    spans = [span for sound in sounds for span in _unbroken_spans(sound, max_gap_s)]

    freezes_s = []
    for before, after in zip(stamped_frames[long_steps], stamped_frames[long_steps + 1], strict=True):
        step_s = (float(stamps[before]), float(stamps[after]))
        # Another recording in the file may have sound with the same timestamps.
        beside = [
            (first, last) for first, last in spans if first.frames_before <= after and last.frames_before > before
        ]
        if any(_covers_most((first.stamp_s, last.stamp_s), *step_s) for first, last in beside):
            freezes_s.append(step_s)
    return Pauses(max_gap_s, freezes_s)


def _unbroken_spans(sound: Sequence[SoundStamp], max_gap_s: float) -> list[tuple[SoundStamp, SoundStamp]]:
    """The first and last packet of each span in which the timestamps neither leap nor restart."""
    steps_s = np.diff([packet.stamp_s for packet in sound])
    breaks = np.flatnonzero((steps_s > max_gap_s) | (steps_s < -RESTART_S)) + 1
    return [(sound[start], sound[stop - 1]) for start, stop in itertools.pairwise([0, *breaks, len(sound)])]


def _covers_most(span_s: tuple[float, float], start_s: float, end_s: float) -> bool:
    first_s, last_s = span_s
    overlap_s = min(last_s, end_s) - max(first_s, start_s)
    return overlap_s > (end_s - start_s) / 2


def usual_step_s(stamps_s: Sequence[float | None]) -> float | None:
    """The median time from one frame to the next, or None where the timestamps do not tell it."""
    stamps = np.array(stamps_s, np.float64)
    stamped_frames = np.flatnonzero(np.isfinite(stamps))
    steps = np.diff(stamps[stamped_frames]) / np.diff(stamped_frames)
    forward_steps = steps[steps > 0]
    if len(forward_steps) == 0:
        return None
    return float(np.median(forward_steps))


def clock_of(stamps_s: Sequence[float | None], frame_step_s: float, pauses: Pauses) -> Clock:
    """Give every frame a time.

    Raw streams have no timestamps, MPEG-PS omits some, and AVI gives them in coding order.

    Args:
        stamps_s: Each frame's timestamp, or None where it has none.
        frame_step_s: The usual time from one frame to the next.
        pauses: Which long steps are pauses. The others are breaks in the timestamps.
    """
    stamps = np.array(stamps_s, np.float64)
    even_times_s = np.arange(len(stamps)) * frame_step_s
    if not np.isfinite(stamps).any():
        return Clock(even_times_s, [0.0])
    stamps = _filled_in(stamps, even_times_s)

    times_by_run = []
    origins_s = []
    start_s = 0.0
    for run in np.split(stamps, _breaks(stamps, pauses)):
        origin_s = float(run.min() - start_s)
        times_s = np.sort(run) - origin_s
        origins_s.append(origin_s)
        times_by_run.append(times_s)
        start_s = times_s[-1] + frame_step_s
    return Clock(np.concatenate(times_by_run), origins_s)


def _filled_in(stamps: np.ndarray, even_times_s: np.ndarray) -> np.ndarray:
    """Replace each NaN by counting frame steps from the last timestamp before it, or else from the first of all."""
    stamped_frames = np.flatnonzero(np.isfinite(stamps))
    stamped_so_far = np.searchsorted(stamped_frames, np.arange(len(stamps)), "right")
    anchors = stamped_frames[np.maximum(stamped_so_far - 1, 0)]
    return stamps[anchors] + (even_times_s - even_times_s[anchors])


def _breaks(stamps: np.ndarray, pauses: Pauses) -> np.ndarray:
    """The frames that begin a new run."""
    steps = np.diff(stamps)
    restarts = steps < -RESTART_S
    # A recording that is shorter than `RESTART_S` restarts by less, but at the very first timestamp.
    returns_to_first = (steps < 0) & (stamps[1:] == stamps[0])
    leaps = steps > pauses.max_gap_s
    for frame in np.flatnonzero(leaps):
        leaps[frame] = not pauses.is_freeze(stamps[frame], stamps[frame + 1])
    return np.flatnonzero(restarts | returns_to_first | leaps) + 1
