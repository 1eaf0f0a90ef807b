"""DeepSpeak v1.1 and v2: three annotation files, and videos in folders that vary from copy to copy."""

import posixpath
from collections import Counter

from ...core.errors import AvshardsError
from ...core.storage import Location
from ...core.tables import Sheet, read_table
from ...core.text import examples
from ..cells import parse_choice, parse_text
from ..paths import parse_split
from ..people import person
from .description import REAL, Description, Row, made_by, showing, unique_rows
from .entries import without_repeats
from .listing import Listing
from .values import parse_flag, parse_video_path, required

METADATA = "annotations-fake.csv"
REALS, SPLITS = "annotations-real.csv", "annotations-split-def.csv"
VOICES = {"real": False, "elevenlabs": True, "playht": True, "speechify": True}


def find_metadata(listing: Listing) -> list[str]:
    return listing.named(METADATA, REALS, SPLITS)


def read(listing: Listing) -> Description:
    rows: list[Row] = []
    notes: list[str] = []
    for path in listing.named(METADATA):
        rows += _fakes(listing.root / path, notes)
    for path in listing.named(REALS):
        rows += _reals(listing.root / path, notes)
    for name, what in ((METADATA, "fakes"), (REALS, "real videos")):
        if not listing.named(name):
            notes.append(f"There is no {name}, so the manifest has no {what}.")

    official = {name: split for path in listing.named(SPLITS) for name, split in _splits(listing.root / path).items()}
    places: dict[str, str] = {}
    for path in listing.videos:
        places.setdefault(posixpath.basename(path), path)
    for row in rows:
        row["path"] = places.get(row["name"], row["name"])
        row["original"] = places.get(row.get("original", ""), row.get("original"))
        row["official_split"] = official.get(row["identity"])
    if listing.named(SPLITS) and (unplaced := {row["identity"] for row in rows if not row["official_split"]}):
        notes.append(f"{SPLITS} gives no split to {len(unplaced):,} people: {examples(unplaced)}.")
    if copies := [name for name, count in Counter(map(posixpath.basename, listing.videos)).items() if count > 1]:
        notes.append(f"{len(copies):,} names occur in several folders, and the first is used: {examples(copies)}.")
    # Two releases in one folder list their common videos twice.
    return Description(without_repeats(rows, notes), notes)


def _people(sheet: Sheet, column: str) -> list[str]:
    return sheet.parsed(column, required(_number))


def _number(cell: str) -> str | None:
    """`2.84E+02` or `6,860` would silently be another person or recording."""
    text = parse_text(cell)
    if text and not text.isalnum():
        raise ValueError("it must be a plain whole number, as released.")
    return text


def _names(sheet: Sheet) -> list[str]:
    return sheet.parsed("video_file", lambda cell: posixpath.basename(parse_video_path(cell)))


def _fakes(file: Location, notes: list[str]) -> list[Row]:
    sheet = read_table(file, required=["video_file", "kind", "engine", "identity_source", "identity_target"])
    # In v2 the file name also tells the voice, but wrongly in hundreds of rows.
    if "audio_config" in sheet.columns:
        cloned = sheet.parsed("audio_config", lambda cell: parse_choice(cell, VOICES))
    elif "recording_target_ai_generated" in sheet.columns:
        cloned = sheet.parsed("recording_target_ai_generated", parse_flag)
    else:
        raise AvshardsError(f"{file} needs audio-config (v2) or recording-target-ai-generated (v1.1); it has neither.")
    rows = [
        {"name": name, "label": "fake", "video_fake": True, "audio_fake": audio_fake, "donor_unnamed": False}
        | ({"original": f"{on_screen}-{recording}.mp4"} if recording else {})
        | made_by(engine.lower(), family=kind.lower())
        | showing(person("deepspeak", on_screen), [person("deepspeak", donor)])
        for name, kind, engine, donor, on_screen, recording, audio_fake in zip(
            _names(sheet),
            sheet.parsed("kind", required(parse_text)),
            sheet.parsed("engine", required(parse_text)),
            _people(sheet, "identity_source"),
            _people(sheet, "identity_target"),
            sheet.parsed("recording_target", _number),
            cloned,
            strict=True,
        )
    ]
    return unique_rows(rows, sheet, notes)


def _reals(file: Location, notes: list[str]) -> list[Row]:
    sheet = read_table(file, required=["video_file", "identity"])
    rows = [
        {"name": name} | REAL | showing(person("deepspeak", on_screen))
        for name, on_screen in zip(_names(sheet), _people(sheet, "identity"), strict=True)
    ]
    return unique_rows(rows, sheet, notes)


def _splits(file: Location) -> dict[str, str | None]:
    sheet = read_table(file, required=["identity", "split"])
    splits: dict[str, str | None] = {}
    for index, (name, split) in enumerate(
        zip(_people(sheet, "identity"), sheet.parsed("split", parse_split), strict=True)
    ):
        if splits.setdefault(person("deepspeak", name), split) != split:
            raise sheet.error(index, f"identity {name} is listed again with another split, {split}.")
    return splits
