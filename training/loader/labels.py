"""A clip's labels: those of its video or, where only known spans of that are fake, those of what the clip holds."""

import enum
from dataclasses import dataclass

import numpy as np

from ...manifests.rows import ManifestRow, Span

# The manifest columns that `label_clip` reads.
CLIP_LABEL_COLUMNS = ("label", "video_fake", "audio_fake", "video_fake_spans", "audio_fake_spans")


class Label(enum.IntEnum):
    """A label as a batch holds it."""

    UNKNOWN = -1
    REAL = 0
    FAKE = 1


_LABEL_OF_TEXT = {"fake": Label.FAKE, "real": Label.REAL, None: Label.UNKNOWN}
_LABEL_OF_IS_FAKE = {True: Label.FAKE, False: Label.REAL, None: Label.UNKNOWN}


@dataclass(frozen=True)
class ClipLabels:
    overall: Label
    video: Label
    audio: Label


def label_clip(row: ManifestRow, *, frame_times_s: np.ndarray, start_s: float, end_s: float) -> ClipLabels:
    """Label the clip that shows the face at `frame_times_s`, and holds the sound from `start_s` to `end_s`.

    A label that `row` lacks is unknown.
    """
    overall = _LABEL_OF_TEXT[row.get("label")]
    video = _LABEL_OF_IS_FAKE[row.get("video_fake")]
    audio = _LABEL_OF_IS_FAKE[row.get("audio_fake")]

    video_spans = row.get("video_fake_spans")
    if video_spans:
        shows_a_fake = any(_holds_any(span, frame_times_s) for span in video_spans)
        video = _LABEL_OF_IS_FAKE[shows_a_fake]
    audio_spans = row.get("audio_fake_spans")
    if audio_spans:
        hears_a_fake = any(span["start_s"] < end_s and start_s < span["end_s"] for span in audio_spans)
        audio = _LABEL_OF_IS_FAKE[hears_a_fake]
    if video_spans or audio_spans:
        overall = _label_of_both(video, audio)
    return ClipLabels(overall, video, audio)


def _holds_any(span: Span, times_s: np.ndarray) -> bool:
    is_within = (span["start_s"] <= times_s) & (times_s < span["end_s"])
    return bool(is_within.any())


def _label_of_both(video: Label, audio: Label) -> Label:
    """A clip is fake if its picture or its sound is, and real only if both are known to be."""
    if Label.FAKE in (video, audio):
        return Label.FAKE
    if Label.UNKNOWN in (video, audio):
        return Label.UNKNOWN
    return Label.REAL
