"""From a container's timestamps, which may be missing, shuffled or broken, to the times at which frames are shown."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# Timestamps that fall back by more than this have restarted, as where recordings were joined.
RESTART_S = 1.0


@dataclass(frozen=True)
class Clock:
    times_s: np.ndarray  # [T], increasing from 0
    origins_s: list[float]  # for each unbroken run of frames, a timestamp less its time


def usual_step_s(stamps_s: Sequence[float | None]) -> float | None:
    """The median time from one frame to the next, where the timestamps tell it."""
    stamps = np.array(stamps_s, np.float64)
    known = np.flatnonzero(np.isfinite(stamps))
    steps = np.diff(stamps[known]) / np.diff(known)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else None


def clock_of(stamps_s: Sequence[float | None], frame_step_s: float, max_gap_s: float) -> Clock:
    """A gap of more than `max_gap_s` is a break in the timestamps, and no pause.

    Raw streams have no timestamps, MPEG-PS omits some, and AVI gives them in coding order.
    """
    stamps = np.array(stamps_s, np.float64)
    known, ticks = np.flatnonzero(np.isfinite(stamps)), np.arange(len(stamps)) * frame_step_s
    if not len(known):
        return Clock(ticks, [0.0])
    nearest = known[np.maximum(np.searchsorted(known, np.arange(len(stamps)), "right") - 1, 0)]
    stamps = stamps[nearest] + (ticks - ticks[nearest])

    steps = np.diff(stamps)
    back_at_start = (steps < 0) & (stamps[1:] == stamps[0])
    breaks = np.flatnonzero((steps < -RESTART_S) | back_at_start | (steps > max_gap_s)) + 1
    runs: list[np.ndarray] = []
    origins_s = []
    for run in map(np.sort, np.split(stamps, breaks)):
        origins_s.append(float(run[0] - (runs[-1][-1] + frame_step_s if runs else 0)))
        runs.append(run - origins_s[-1])
    return Clock(np.concatenate(runs), origins_s)
