"""A clip's labels: those of its video or, where only known spans of that are fake, those of what the clip holds."""

import enum
from dataclasses import dataclass

import numpy as np

from ...manifests.rows import ManifestRow, Span
from ...manifests.schema import Label

# The manifest columns that `label_clip` reads.
CLIP_LABEL_COLUMNS = ("label", "video_fake", "audio_fake", "video_fake_spans", "audio_fake_spans")


class LabelCode(enum.IntEnum):
    """A label as a batch holds it."""

    UNKNOWN = -1
    REAL = 0
    FAKE = 1


_CODE_OF_LABEL = {Label.FAKE.value: LabelCode.FAKE, Label.REAL.value: LabelCode.REAL, None: LabelCode.UNKNOWN}
_CODE_OF_IS_FAKE = {True: LabelCode.FAKE, False: LabelCode.REAL, None: LabelCode.UNKNOWN}


@dataclass(frozen=True)
class ClipLabels:
    """The label of a clip, and those of its picture and its sound."""

    overall: LabelCode
    video: LabelCode
    audio: LabelCode


def label_clip(row: ManifestRow, *, frame_times_s: np.ndarray, start_s: float, end_s: float) -> ClipLabels:
    """LabelCode the clip that shows the face at `frame_times_s`, and holds the sound from `start_s` to `end_s`.

    A label that `row` lacks is unknown.
    """
    overall = _CODE_OF_LABEL[row.get("label")]
    video = _CODE_OF_IS_FAKE[row.get("video_fake")]
    audio = _CODE_OF_IS_FAKE[row.get("audio_fake")]

    video_spans = row.get("video_fake_spans")
    if video_spans:
        shows_a_fake = any(_holds_any(span, frame_times_s) for span in video_spans)
        video = _CODE_OF_IS_FAKE[shows_a_fake]
    audio_spans = row.get("audio_fake_spans")
    if audio_spans:
        hears_a_fake = any(span["start_s"] < end_s and start_s < span["end_s"] for span in audio_spans)
        audio = _CODE_OF_IS_FAKE[hears_a_fake]
    if video_spans or audio_spans:
        overall = _label_of_both(video, audio)
    return ClipLabels(overall, video, audio)


def _holds_any(span: Span, times_s: np.ndarray) -> bool:
    is_within = (span["start_s"] <= times_s) & (times_s < span["end_s"])
    return bool(is_within.any())


def _label_of_both(video: LabelCode, audio: LabelCode) -> LabelCode:
    """A clip is fake if its picture or its sound is, and real only if both are known to be."""
    if LabelCode.FAKE in (video, audio):
        return LabelCode.FAKE
    if LabelCode.UNKNOWN in (video, audio):
        return LabelCode.UNKNOWN
    return LabelCode.REAL
