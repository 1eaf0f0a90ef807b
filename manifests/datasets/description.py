"""What every reader of a source returns, and the parts from which the readers build their rows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import pyarrow as pa

from ..rows import DescribedRow, Span
from ..schema import Label


class MetadataRow(DescribedRow, total=False):
    """What a reader says about one video: its `path`, and whichever other columns the metadata gives."""

    # Where copies of a dataset put a video in different places, this is what stays the same. The key is made from it.
    name: str


@dataclass(frozen=True)
class Description:
    """What a reader found in a source's metadata."""

    rows: list[MetadataRow]  # one for each video
    notes: list[str] = field(default_factory=list)  # what a user should know about how the source was read
    own_columns: dict[str, pa.Array] = field(default_factory=dict)  # carried along, in the order of `rows`
    cropped: bool = False  # the dataset is known to consist of face crops


@dataclass(frozen=True)
class Edit:
    """How a video's picture or sound was altered for moments."""

    technique: str
    periods: list[list[float]] | None  # the start and end in seconds of each altered span, as the metadata has them


_TECHNIQUES_BY_FAMILY = {
    "face-swap": [
        "faceswap",
        "fsgan",
        "facefusion",
        "facefusion_gan",
        "facefusion_live",
        "deepfakes",
        "deepfakedetection",
        "faceshifter",
    ],
    "lip-sync": ["wav2lip", "retalking", "diff2lip", "latentsync", "talklip"],
    "avatar": ["hellomeme", "liveportrait", "memo"],
    "reenactment": ["face2face", "neuraltextures"],
    "voice-clone": ["rtvc", "sv2tts", "tts", "vits", "vits_word", "yourtts", "yourtts_word"],
}
# The family of each well-known technique. Any other has a family only where its dataset or list gives one.
FAMILIES = {technique: family for family, techniques in _TECHNIQUES_BY_FAMILY.items() for technique in techniques}


def name_of(row: MetadataRow) -> str:
    """What a video is known by, wherever a copy of its dataset puts it."""
    return row.get("name") or row["path"]


def label_for(*, is_fake: bool) -> Label:
    return Label.FAKE if is_fake else Label.REAL


def wholly_real() -> MetadataRow:
    """The columns of a video whose picture and sound are both known to be real."""
    return {"label": Label.REAL, "video_fake": False, "audio_fake": False, "donor_unnamed": False}


def made_by(method: str, *, techniques: list[str] | None = None, family: str | None = None) -> MetadataRow:
    """The columns that say how a fake was made.

    Args:
        method: The method's name.
        techniques: What the method combines. By default it is one technique of the same name.
        family: The method's family. By default it has those of its well-known techniques.
    """
    techniques = techniques or [method]
    if family:
        families = [family]
    else:
        known = [FAMILIES[technique] for technique in techniques if technique in FAMILIES]
        families = list(dict.fromkeys(known))
    return {"method": method, "techniques": techniques, "families": families or None}


def showing(on_screen: str | None, donors: Iterable[str] = ()) -> MetadataRow:
    """The columns that say who is on screen, and who lent a face or voice."""
    everyone = [name for name in dict.fromkeys([on_screen, *donors]) if name]
    return {"identity": on_screen, "identities": everyone or None}


def partly_faked(*, video: Edit | None, audio: Edit | None) -> MetadataRow:
    """The columns of a video in which people's own faces and voices are altered for moments. Without edits it is real.

    Raises:
        ValueError: A period is not a start and a later end.
    """
    row = wholly_real()
    techniques = []
    if video:
        techniques.append(video.technique)
        row["video_fake"] = True
        row["video_fake_spans"] = _spans(video)
    if audio:
        techniques.append(audio.technique)
        row["audio_fake"] = True
        row["audio_fake_spans"] = _spans(audio)
    if techniques:
        row["label"] = Label.FAKE
        row |= made_by("-".join(techniques), techniques=techniques)
    return row


def _spans(edit: Edit) -> list[Span] | None:
    spans: list[Span] = [{"start_s": float(start), "end_s": float(end)} for start, end in edit.periods or ()]
    if not all(0 <= span["start_s"] <= span["end_s"] < math.inf for span in spans):
        raise ValueError(f"its faked spans are {edit.periods}; each must be a start and a later end, in seconds")
    return spans or None
