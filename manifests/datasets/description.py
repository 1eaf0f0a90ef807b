"""What every reader of a source returns, and the vocabulary that the readers share."""

import math
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from ...core.tables import Sheet

Row = dict[str, Any]
# A technique, and the start and end in seconds of each span that it altered.
Edit = tuple[str, list[list[float]] | None]

# A method outside this table has a family only where its dataset or list gives one.
FAMILIES = {
    **dict.fromkeys(["faceswap", "fsgan", "facefusion", "facefusion_gan", "facefusion_live"], "face-swap"),
    **dict.fromkeys(["deepfakes", "deepfakedetection", "faceshifter"], "face-swap"),
    **dict.fromkeys(["wav2lip", "retalking", "diff2lip", "latentsync", "talklip"], "lip-sync"),
    **dict.fromkeys(["hellomeme", "liveportrait", "memo"], "avatar"),
    **dict.fromkeys(["face2face", "neuraltextures"], "reenactment"),
    **dict.fromkeys(["rtvc", "sv2tts", "tts", "vits", "vits_word", "yourtts", "yourtts_word"], "voice-clone"),
}
REAL: Row = {"label": "real", "video_fake": False, "audio_fake": False, "donor_unnamed": False}


@dataclass(frozen=True)
class Description:
    # One per video, with DESCRIBED columns, `path` at least. Where copies of a dataset put a video in different
    # places, `name` is what stays the same, and the key is made from it.
    rows: list[Row]
    notes: list[str] = field(default_factory=list)  # what a user should know about how the source was read
    own_columns: dict[str, pa.Array] = field(default_factory=dict)  # carried along, in the order of `rows`
    cropped: bool = False


def made_by(method: str, *, techniques: list[str] | None = None, family: str | None = None) -> Row:
    techniques = techniques or [method]
    families = [family] if family else [FAMILIES[name] for name in techniques if name in FAMILIES]
    return {"method": method, "techniques": techniques, "families": list(dict.fromkeys(families)) or None}


def showing(on_screen: str | None, donors: Iterable[str] = ()) -> Row:
    everyone = [name for name in dict.fromkeys([on_screen, *donors]) if name]
    return {"identity": on_screen, "identities": everyone or None}


def partly_faked(*, video: Edit | None, audio: Edit | None) -> Row:
    """A video in which people's own faces and voices are altered for moments; a real one where nothing is."""
    edits = {name: edit for name, edit in (("video", video), ("audio", audio)) if edit}
    if not edits:
        return REAL
    techniques = [technique for technique, _ in edits.values()]
    row = REAL | {"label": "fake"} | made_by("-".join(techniques), techniques=techniques)
    for name, (_, periods) in edits.items():
        spans = [{"start_s": float(start), "end_s": float(end)} for start, end in periods or ()]
        if not all(0 <= span["start_s"] <= span["end_s"] < math.inf for span in spans):
            raise ValueError(f"its faked spans are {periods}; each must be a start and a later end, in seconds")
        row |= {f"{name}_fake": True, f"{name}_fake_spans": spans or None}
    return row


def first_mentions(rows: list[Row], sheet: Sheet, notes: list[str], carried: Collection[str] = ()) -> list[int]:
    """The index of each video's first row in `sheet`. A later row must repeat it, in the `carried` columns too."""
    first: dict[str, int] = {}
    repeats = []
    for index, row in enumerate(rows):
        name = row.get("name") or row["path"]
        earlier = first.setdefault(unicodedata.normalize("NFC", name), index)
        if earlier == index:
            continue
        one, other = (rows[n] | {f"`{name}`": sheet.columns[name][n] for name in carried} for n in (index, earlier))
        for column in one | other:
            if column != "path" and one.get(column) != other.get(column):
                what = {"official_split": "split", "identities": "donor"}.get(column, column)
                where = f"row {sheet.row_numbers[earlier]}"
                raise sheet.error(index, f"{name!r} is also in {where}, with another {what}; keep one of the two.")
        repeats.append(str(sheet.row_numbers[index]))
    if repeats:
        shown = ", ".join(repeats[:5]) + (" and more" if len(repeats) > 5 else "")
        notes.append(f"{sheet.name} has {len(repeats):,} duplicate rows, each counted once: row {shown}.")
    return list(first.values())


def unique_rows(rows: list[Row], sheet: Sheet, notes: list[str]) -> list[Row]:
    return [rows[index] for index in first_mentions(rows, sheet, notes)]
