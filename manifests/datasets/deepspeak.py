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
from ..schema import Label
from .description import Description, MetadataRow, made_by, showing, wholly_real
from .duplicates import unique_entries, unique_rows
from .listing import Listing
from .values import parse_flag, parse_lower_text, parse_video_path, required

_FAKES_FILE = "annotations-fake.csv"
_REALS_FILE = "annotations-real.csv"
_SPLITS_FILE = "annotations-split-def.csv"
METADATA = _FAKES_FILE

# By v2's `audio-config`.
_IS_VOICE_CLONED = {"real": False, "elevenlabs": True, "playht": True, "speechify": True}


def find_metadata(listing: Listing) -> list[str]:
    """The annotation files."""
    return listing.named(_FAKES_FILE, _REALS_FILE, _SPLITS_FILE)


def read(listing: Listing) -> Description:
    """A row for each annotated video, whose file is found by its name in any folder."""
    annotated = _read_annotations(listing)
    split_by_person = _read_splits(listing)
    path_by_name: dict[str, str] = {}
    for path in listing.videos:
        path_by_name.setdefault(posixpath.basename(path), path)

    for row in annotated.rows:
        row["path"] = path_by_name.get(row["name"], row["name"])
        row["official_split"] = split_by_person.get(row["identity"])
        original = row.get("original")
        if original:
            row["original"] = path_by_name.get(original, original)

    # Two releases in one folder list their common videos twice.
    unique = unique_entries(annotated.rows)
    notes = annotated.notes + _split_notes(listing, annotated.rows) + _copy_notes(listing) + unique.notes
    return Description(unique.rows, notes)


def _read_annotations(listing: Listing) -> Description:
    """The fakes and then the real videos. They and their originals have file names, and no paths yet."""
    fakes = [_read_fakes(listing.root / path) for path in listing.named(_FAKES_FILE)]
    reals = [_read_reals(listing.root / path) for path in listing.named(_REALS_FILE)]
    rows = []
    notes = []
    for part in fakes + reals:
        rows += part.rows
        notes += part.notes
    if not fakes:
        notes.append(f"There is no {_FAKES_FILE}, so the manifest has no fakes.")
    if not reals:
        notes.append(f"There is no {_REALS_FILE}, so the manifest has no real videos.")
    return Description(rows, notes)


def _read_fakes(file: Location) -> Description:
    sheet = read_table(file, required=["video_file", "kind", "engine", "identity_source", "identity_target"])
    audio_labels = _audio_labels(sheet)
    names = sheet.parsed("video_file", _parse_file_name)
    families = sheet.parsed("kind", required(parse_lower_text))
    methods = sheet.parsed("engine", required(parse_lower_text))
    donors = sheet.parsed("identity_source", required(_parse_number))
    on_screen = sheet.parsed("identity_target", required(_parse_number))
    recordings = sheet.parsed("recording_target", _parse_number)

    rows = []
    for index, name in enumerate(names):
        row: MetadataRow = {
            "name": name,
            "label": Label.FAKE,
            "video_fake": True,
            "audio_fake": audio_labels[index],
            "donor_unnamed": False,
        }
        if recordings[index]:
            row["original"] = f"{on_screen[index]}-{recordings[index]}.mp4"
        row |= made_by(methods[index], family=families[index])
        row |= showing(person("deepspeak", on_screen[index]), [person("deepspeak", donors[index])])
        rows.append(row)
    return unique_rows(rows, sheet)


def _audio_labels(sheet: Sheet) -> list[bool | None]:
    """Whether each fake's voice is cloned. In v2 the file name also tells, but wrongly in hundreds of rows."""
    if "audio_config" in sheet.columns:
        return sheet.parsed("audio_config", lambda cell: parse_choice(cell, _IS_VOICE_CLONED))
    if "recording_target_ai_generated" in sheet.columns:
        return sheet.parsed("recording_target_ai_generated", parse_flag)
    raise AvshardsError(
        f"{sheet.name} needs audio-config (v2) or recording-target-ai-generated (v1.1); it has neither."
    )


def _read_reals(file: Location) -> Description:
    sheet = read_table(file, required=["video_file", "identity"])
    names = sheet.parsed("video_file", _parse_file_name)
    people = sheet.parsed("identity", required(_parse_number))
    rows = []
    for name, on_screen in zip(names, people, strict=True):
        row = wholly_real() | showing(person("deepspeak", on_screen))
        row["name"] = name
        rows.append(row)
    return unique_rows(rows, sheet)


def _read_splits(listing: Listing) -> dict[str | None, str | None]:
    """The official split of each person, from every file of splits."""
    split_by_person: dict[str | None, str | None] = {}
    for path in listing.named(_SPLITS_FILE):
        sheet = read_table(listing.root / path, required=["identity", "split"])
        for number, split in _split_by_number(sheet).items():
            split_by_person[person("deepspeak", number)] = split
    return split_by_person


def _split_by_number(sheet: Sheet) -> dict[str, str | None]:
    numbers = sheet.parsed("identity", required(_parse_number))
    splits = sheet.parsed("split", parse_split)
    split_by_number: dict[str, str | None] = {}
    for index, (number, split) in enumerate(zip(numbers, splits, strict=True)):
        first_split = split_by_number.setdefault(number, split)
        if split != first_split:
            raise sheet.error(index, f"identity {number} is listed again with another split, {split}.")
    return split_by_number


def _split_notes(listing: Listing, rows: list[MetadataRow]) -> list[str]:
    if not listing.named(_SPLITS_FILE):
        return []
    unplaced = {row["identity"] for row in rows if row["identity"] and not row["official_split"]}
    if not unplaced:
        return []
    return [f"{_SPLITS_FILE} gives no split to {len(unplaced):,} people: {examples(unplaced)}."]


def _copy_notes(listing: Listing) -> list[str]:
    files_by_name = Counter(posixpath.basename(path) for path in listing.videos)
    copied = [name for name, count in files_by_name.items() if count > 1]
    if not copied:
        return []
    return [f"{len(copied):,} names occur in several folders, and the first is used: {examples(copied)}."]


def _parse_file_name(cell: str) -> str:
    return posixpath.basename(parse_video_path(cell))


def _parse_number(cell: str) -> str | None:
    """The number of a person or recording. A spreadsheet's `2.84E+02` or `6,860` would silently be another one."""
    text = parse_text(cell)
    if text and not text.isalnum():
        raise ValueError("it must be a plain whole number, as released.")
    return text
