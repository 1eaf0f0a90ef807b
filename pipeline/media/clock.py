"""From a container's timestamps, which may be missing, shuffled or broken, to the times at which frames are shown.

Missing timestamps are filled in from the nearest earlier one. The frames are then divided into unbroken runs, wherever
the timestamps restart or leap. Each run is sorted, and placed one frame step after the run before it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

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
    sound_spans_s: Sequence[tuple[float, float]] = ()  # the first and last timestamp of each unbroken span of sound

    def is_filled_by_sound(self, start_s: float, end_s: float) -> bool:
        """Whether the sound runs on for most of the time between two timestamps, so that the time did pass."""
        overlaps_s = (min(last_s, end_s) - max(first_s, start_s) for first_s, last_s in self.sound_spans_s)
        return max(overlaps_s, default=0) > (end_s - start_s) / 2


def unbroken_spans_s(stamps_s: Sequence[float], max_gap_s: float) -> list[tuple[float, float]]:
    """The first and last timestamp of each span in which they neither leap nor fall back by more than `max_gap_s`."""
    stamps = np.array(stamps_s, np.float64)
    breaks = np.flatnonzero(np.abs(np.diff(stamps)) > max_gap_s) + 1
    return [(float(span.min()), float(span.max())) for span in np.split(stamps, breaks) if len(span)]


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
        leaps[frame] = not pauses.is_filled_by_sound(stamps[frame], stamps[frame + 1])
    return np.flatnonzero(restarts | returns_to_first | leaps) + 1
