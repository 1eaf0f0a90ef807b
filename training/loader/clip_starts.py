"""Where in a video its clips start: on the face, and within the sound if silence is trimmed."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...pipeline.shards.sample_reader import SampleReader
from ...pipeline.shards.sample_writer import FaceState
from .settings import ClipSettings

Row = Mapping[str, Any]

# A clip must show the face in this share of the frames that the track's best clip does.
VISIBLE_SHARE = 0.75


@dataclass(frozen=True)
class Stretch:
    """The part of one track that clips are cut from."""

    track: int
    usable: np.ndarray  # bool [T]: the face is visible and the frame is not trimmed away
    start_s: float
    end_s: float


def stretch_of(reader: SampleReader, row: Row, settings: ClipSettings, track: int = 0) -> Stretch:
    """A track that is only on screen in silence, as in a mute video, is not trimmed."""
    visible = reader.states[track] != FaceState.ABSENT
    if settings.trim_silence and reader.num_samples:
        start_s = row["leading_silence_s"]
        end_s = min(reader.num_samples / row["sample_rate"] - row["trailing_silence_s"], row["duration_s"])
        usable = visible & (reader.times_s >= start_s - 1e-6) & (reader.times_s < end_s)
        if usable.any():
            return Stretch(track, usable, start_s, end_s)
    return Stretch(track, visible, 0.0, row["duration_s"])


def jittered_start(stretch: Stretch, settings: ClipSettings, draw: float) -> int:
    """The start that `draw`, uniform in [0, 1), picks. Clips that need no padding are preferred.

    A video too short for one still gets a choice, or its leading silence would always be heard.
    """
    starts = _jitter_choices(stretch.usable.tobytes(), settings.frames, settings.step)
    return int(starts[int(draw * len(starts))])


def clip_starts(stretch: Stretch, settings: ClipSettings) -> list[int]:
    """The first clip, padded if need be, then as many more as fit without overlap, up to `settings.clips` in all."""
    shown, fits = _coverage(stretch.usable, settings.frames, settings.step)
    good = np.flatnonzero(_good_enough(shown))
    starts = [int(good[0])]
    while len(starts) < settings.clips and len(good := good[(good >= starts[-1] + settings.span) & fits[good]]):
        starts.append(int(good[0]))
    return starts


@functools.lru_cache(maxsize=1024)  # most videos show the face throughout, and differ in length alone
def _jitter_choices(usable: bytes, frames: int, step: int) -> np.ndarray:
    shown, fits = _coverage(np.frombuffer(usable, bool), frames, step)
    whole = (shown == frames) & fits
    return np.flatnonzero(whole if whole.any() else _good_enough(shown)).astype(np.int32)


def _coverage(usable: np.ndarray, frames: int, step: int) -> tuple[np.ndarray, np.ndarray]:
    """For a clip from each frame: how many of its frames are usable (0 unless the first is), and whether it fits."""
    count, span = len(usable), frames * step
    padded = np.concatenate([usable, np.zeros(span, bool)])
    shown = np.lib.stride_tricks.sliding_window_view(padded, span)[:count, ::step].sum(axis=1)
    end = count - usable[::-1].argmax()
    return shown * usable, np.arange(count) + span <= end


def _good_enough(shown: np.ndarray) -> np.ndarray:
    return shown >= VISIBLE_SHARE * shown.max()
