"""Where in a video its clips start: on the face, and within the sound if silence is trimmed.

A frame is usable if it shows the face and is not trimmed away. Each usable frame is a possible start, and is judged by
how many usable frames a clip from there would hold. Evaluation takes the earliest good starts whose clips do not
overlap. Training draws one start at random, from the whole clips if there are any and otherwise from the good ones.
"""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...manifests.rows import ManifestRow
from ...pipeline.shards.sample_reader import SampleReader
from ...pipeline.shards.sample_writer import FaceState
from .settings import ClipSettings

# A start is good if its clip holds this share of the usable frames that the track's best clip does. Being relative, it
# leaves a start to every track, however seldom the face is seen.
VISIBLE_SHARE = 0.75
# A frame at the very moment that the sound begins counts as within it, however the two times were rounded.
_TIME_TOLERANCE_S = 1e-6
# Most videos show the face throughout and differ in length alone, so few patterns of usable frames serve a dataset.
_REMEMBERED_PATTERNS = 1024


@dataclass(frozen=True)
class UsableSpan:
    """The part of one track that clips are cut from."""

    usable: np.ndarray  # bool [T]: the face is visible and the frame is not trimmed away
    start_s: float  # above 0 only where leading silence is trimmed
    end_s: float


@dataclass(frozen=True)
class _Coverage:
    """What a clip would hold if it started at each of a track's T frames."""

    usable_frames: np.ndarray  # int [T]; 0 where the start itself is not usable
    fits: np.ndarray  # bool [T]: the clip ends no later than the last usable frame

    @property
    def is_good(self) -> np.ndarray:
        return self.usable_frames >= VISIBLE_SHARE * self.usable_frames.max()


def usable_span_of(reader: SampleReader, row: ManifestRow, settings: ClipSettings, track: int = 0) -> UsableSpan:
    """Find a track's usable frames. One that is on screen only in silence, as in a mute video, is not trimmed."""
    visible = reader.states[track] != FaceState.ABSENT
    untrimmed = UsableSpan(visible, 0.0, row["duration_s"])
    sample_rate = row["sample_rate"]
    if not settings.trim_silence or sample_rate is None or reader.num_samples == 0:
        return untrimmed

    start_s = row["leading_silence_s"] or 0.0
    sound_end_s = reader.num_samples / sample_rate - (row["trailing_silence_s"] or 0.0)
    end_s = min(sound_end_s, row["duration_s"])
    within_sound = (reader.times_s >= start_s - _TIME_TOLERANCE_S) & (reader.times_s < end_s)
    usable = visible & within_sound
    if not usable.any():
        return untrimmed
    return UsableSpan(usable, start_s, end_s)


def jittered_start(span: UsableSpan, settings: ClipSettings, draw: float) -> int:
    """The first frame of the clip that `draw`, uniform in [0, 1), picks."""
    starts = _jitter_choices(span.usable.tobytes(), settings.frames, settings.step)
    return int(starts[int(draw * len(starts))])


def clip_starts(span: UsableSpan, settings: ClipSettings) -> list[int]:
    """The first frames of up to `settings.clips` clips: one, padded if need be, then those that fit without overlap."""
    coverage = _coverage(span.usable, settings.frames, settings.step)
    is_good = coverage.is_good
    starts = [int(is_good.argmax())]
    candidates = np.flatnonzero(is_good & coverage.fits)
    while len(starts) < settings.clips:
        candidates = candidates[candidates >= starts[-1] + settings.span]
        if len(candidates) == 0:
            break
        starts.append(int(candidates[0]))
    return starts


def clip_times_s(
    reader: SampleReader, row: ManifestRow, settings: ClipSettings, start_frame: int
) -> tuple[float, float]:
    """When the clip from `start_frame` begins, and when it ends, or the video does if that is sooner."""
    start_s = float(reader.times_s[start_frame])
    next_frame = start_frame + settings.span
    if next_frame >= len(reader.times_s):
        return start_s, float(row["duration_s"])
    return start_s, float(reader.times_s[next_frame])


@functools.lru_cache(maxsize=_REMEMBERED_PATTERNS)
def _jitter_choices(usable: bytes, frames: int, step: int) -> np.ndarray:
    """The starts that jitter draws from. `usable` is the span's array as bytes, which can be a cache's key."""
    coverage = _coverage(np.frombuffer(usable, bool), frames, step)
    is_choice = (coverage.usable_frames == frames) & coverage.fits
    if not is_choice.any():
        # A video too short for a whole clip still gets a choice, or its leading silence would always be heard.
        is_choice = coverage.is_good
    return np.flatnonzero(is_choice).astype(np.int32)


def _coverage(usable: np.ndarray, frames: int, step: int) -> _Coverage:
    num_starts = len(usable)
    clip_length = frames * step
    padded = np.concatenate([usable, np.zeros(clip_length, bool)])
    clip_from_each_start = sliding_window_view(padded, clip_length)[:num_starts, ::step]  # bool [T, frames]
    usable_frames = np.where(usable, clip_from_each_start.sum(axis=1), 0)

    unusable_at_end = usable[::-1].argmax()
    usable_end = len(usable) - unusable_at_end
    return _Coverage(usable_frames, fits=np.arange(num_starts) + clip_length <= usable_end)
