"""A user's own CSV or Parquet list of videos.

The list is read column by column. Some cells can only be understood beside the other rows: `list_people.py` gives each
person one spelling, `list_methods.py` gives each method its techniques and families, and `list_paths.py` finds the row
of each original. The columns are then joined into rows, and duplicates are dropped.
"""

import functools
import re
from dataclasses import dataclass

import pyarrow as pa

from ...core.errors import AvshardsError
from ...core.storage import Location
from ...core.tables import Sheet, read_table
from ...core.text import counted, examples
from ..paths import PATH_ALIASES, parse_split
from ..schema import Label, own_column_name
from .description import Description, MetadataRow
from .duplicates import deduplicate_sheet, duplicate_row_notes
from .list_methods import read_methods
from .list_paths import read_originals, read_paths
from .list_people import read_people
from .list_remarks import find_remarks, without_rows
from .settings import ScanSettings
from .values import parse_flag, parse_label, parse_lower_text

# The columns that are read. Any other is the list's own, and is carried into the manifest as it is.
_KNOWN_COLUMNS = (
    "path",
    "label",
    "identity",
    "donors",
    "method",
    "family",
    "video_fake",
    "audio_fake",
    "split",
    "original",
    "donor_unnamed",
    "race",
    "gender",
)
# Where one of these is absent and the list has columns of its own, a header may be mistyped.
_IMPORTANT_COLUMNS = ("label", "identity", "donors", "method", "split")
_ALIASES = {
    **PATH_ALIASES,
    "donor": "donors",
    "videofake": "video_fake",
    "audiofake": "audio_fake",
    # Rows of a manifest make a list too, and its donors must not be lost.
    "identities": "donors",
}
# What `read_table` and pandas call a column without a header. It holds pandas' row numbers.
_UNNAMED_COLUMN = re.compile(r"(column|unnamed:)_\d+")


@dataclass(frozen=True)
class _Labels:
    """Three columns, each completed from the others."""

    label: list[Label | None]
    video_fake: list[bool | None]
    audio_fake: list[bool | None]


def read(file: Location, settings: ScanSettings) -> Description:
    """Read a list.

    Args:
        file: A CSV or Parquet file with a `path` column at least.
        settings: Gives `fake_label` and `corpus`.

    Returns:
        A row for each video, with the list's own columns.

    Raises:
        AvshardsError: The list is empty, a cell cannot be understood or two rows disagree. The message names the row.
    """
    whole_sheet = read_table(file, required=["path"], aliases=_ALIASES)
    if not len(whole_sheet):
        raise AvshardsError(f"{file} lists no videos: it has a header and no rows.")
    remarks = find_remarks(whole_sheet, file.parent)
    sheet = without_rows(whole_sheet, remarks)
    listed = _read_rows(sheet, file.parent, settings)

    own_names = [name for name in sheet.columns if name not in _KNOWN_COLUMNS]
    # Duplicates differ in pandas' row numbers, so only the columns with a header have to agree.
    with_header = [name for name in own_names if not _UNNAMED_COLUMN.fullmatch(name)]
    chosen = deduplicate_sheet(listed.rows, sheet, with_header)
    rows = [listed.rows[index] for index in chosen.kept]
    own_columns = {own_column_name(name, own_names): _own_column(sheet, name).take(chosen.kept) for name in own_names}

    notes = [
        *_remark_notes(whole_sheet, remarks),
        *listed.notes,
        *_unread_column_notes(sheet, with_header),
        *duplicate_row_notes(sheet, chosen.duplicates),
    ]
    renamed = own_columns.keys() - own_names
    if renamed:
        notes.append(f"Columns whose names the manifest uses itself are kept as {examples(renamed)}.")
    return Description(rows, notes, own_columns)


def _read_rows(sheet: Sheet, folder: Location, settings: ScanSettings) -> Description:
    """One row for each of the sheet's, from the known columns."""
    videos = read_paths(sheet, folder)
    labels = _read_labels(sheet, settings.fake_label)
    has_unnamed_donor = sheet.parsed("donor_unnamed", parse_flag)
    splits = sheet.parsed("split", parse_split)
    races = sheet.parsed("race", parse_lower_text)
    genders = sheet.parsed("gender", parse_lower_text)
    people = read_people(sheet, settings.corpus)
    methods = read_methods(sheet, labels.label)
    originals = read_originals(sheet, folder, videos.paths, labels.label)

    rows = []
    for index, path in enumerate(videos.paths):
        method = methods.names[index]
        row: MetadataRow = {
            "path": path,
            "label": labels.label[index],
            "video_fake": labels.video_fake[index],
            "audio_fake": labels.audio_fake[index],
            "donor_unnamed": has_unnamed_donor[index],
            "official_split": splits[index],
            "original": originals.paths[index],
            "method": method,
            "race": races[index],
            "gender": genders[index],
        }
        row |= people.rows[index]
        if index in videos.name_by_row:
            row["name"] = videos.name_by_row[index]
        if method:
            row |= methods.columns_by_name[method]
        rows.append(row)
    return Description(rows, people.notes + methods.notes + originals.notes)


def _read_labels(sheet: Sheet, fake_label: int | None) -> _Labels:
    given_labels = sheet.parsed("label", functools.partial(parse_label, fake_label=fake_label))
    video_flags = sheet.parsed("video_fake", parse_flag)
    audio_flags = sheet.parsed("audio_fake", parse_flag)

    completed = _Labels(label=[], video_fake=[], audio_fake=[])
    for index, (given, video_fake, audio_fake) in enumerate(zip(given_labels, video_flags, audio_flags, strict=True)):
        implied = _implied_label(video_fake, audio_fake)
        if given and implied and given != implied:
            raise sheet.error(index, f"label is {given}, but video_fake and audio_fake say that it is {implied}.")
        label = given or implied
        if label == Label.REAL:
            video_fake = False
            audio_fake = False
        elif label == Label.FAKE:
            # Where one part of a fake is real, the other must be the fake one.
            if audio_fake is False:
                video_fake = True
            elif video_fake is False:
                audio_fake = True
        completed.label.append(label)
        completed.video_fake.append(video_fake)
        completed.audio_fake.append(audio_fake)
    return completed


def _implied_label(video_fake: bool | None, audio_fake: bool | None) -> Label | None:
    if video_fake or audio_fake:
        return Label.FAKE
    if video_fake is False and audio_fake is False:
        return Label.REAL
    return None


def _own_column(sheet: Sheet, name: str) -> pa.Array:
    """One of the list's own columns: with its own type from Parquet, and as text from CSV."""
    if sheet.typed is not None:
        return sheet.typed[name].combine_chunks()
    return pa.array([cell or None for cell in sheet.columns[name]], pa.string())


def _remark_notes(sheet: Sheet, remarks: list[int]) -> list[str]:
    if not remarks:
        return []
    texts = [sheet.columns["path"][index] for index in remarks]
    return [f"Left out {counted(len(remarks), 'row')} with a remark in place of a video's path: {examples(texts)}."]


def _unread_column_notes(sheet: Sheet, unread: list[str]) -> list[str]:
    absent = [name for name in _IMPORTANT_COLUMNS if name not in sheet.columns]
    if not (absent and unread):
        return []
    return [f"The list has no {', '.join(absent)}. Its other columns are kept, but not read: {examples(unread)}."]
