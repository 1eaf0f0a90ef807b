"""Metadata that names a video more than once.

Every reader counts such a video once, through `deduplicate`. Two names are the same if they differ at most in how an
accent is encoded, as for keys. Duplicates that agree get a note, and those that disagree stop the scan.
"""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...core.errors import AvshardsError
from ...core.tables import Sheet
from ...core.text import examples
from .description import Description, MetadataRow, name_of

# Enough to find the place in the file, and few enough for one line.
_MOST_ROW_NUMBERS = 5
# What a list calls the columns that a manifest names otherwise.
_WORD_FOR_COLUMN = {"official_split": "split", "identities": "donor"}


@dataclass(frozen=True)
class Deduplicated:
    """Indices into the rows of some metadata."""

    kept: list[int]  # one for each video, in the order in which the videos are first named
    duplicates: list[int]  # the rows that name a video again


def deduplicate(names: Iterable[str], choose: Callable[[int, int], int]) -> Deduplicated:
    """Choose one row for each video.

    Args:
        names: The name of each row's video.
        choose: Takes the index of the row kept so far and that of a duplicate. Returns the one to keep, or raises
            where the two disagree.
    """
    kept_by_name: dict[str, int] = {}
    duplicates = []
    for index, spelling in enumerate(names):
        name = _normalised(spelling)
        if name in kept_by_name:
            kept_by_name[name] = choose(kept_by_name[name], index)
            duplicates.append(index)
        else:
            kept_by_name[name] = index
    return Deduplicated(list(kept_by_name.values()), duplicates)


def disagreement(one: Mapping[str, object], other: Mapping[str, object]) -> str | None:
    """The first column in which two rows about one video differ, or None where they agree."""
    for column in {**one, **other}:
        if column in ("path", "name"):
            is_same = _normalised(str(one.get(column))) == _normalised(str(other.get(column)))
        else:
            is_same = one.get(column) == other.get(column)
        if not is_same:
            return column
    return None


def deduplicate_sheet(rows: list[MetadataRow], sheet: Sheet, own_columns: Sequence[str] = ()) -> Deduplicated:
    """Choose each video's first row in a table.

    Args:
        rows: One for each row of `sheet`.
        sheet: The table, whose row numbers an error gives.
        own_columns: Columns of `sheet` that are not in `rows`, and in which duplicates must agree too.

    Raises:
        AvshardsError: Two rows disagree about a video.
    """

    def whole_row(index: int) -> dict[str, object]:
        own_cells = {f"`{column}`": sheet.columns[column][index] for column in own_columns}
        return {**rows[index], **own_cells}

    def keep_first(first: int, duplicate: int) -> int:
        column = disagreement(whole_row(duplicate), whole_row(first))
        if column:
            name = name_of(rows[duplicate])
            word = _WORD_FOR_COLUMN.get(column, column)
            problem = f"{name!r} is also in row {sheet.row_numbers[first]}, with another {word}"
            raise sheet.error(duplicate, f"{problem}; keep one of the two.")
        return first

    return deduplicate(map(name_of, rows), keep_first)


def duplicate_row_notes(sheet: Sheet, duplicates: list[int]) -> list[str]:
    """A note that gives the numbers of a table's duplicate rows, if it has any."""
    if not duplicates:
        return []
    numbers = ", ".join(str(sheet.row_numbers[index]) for index in duplicates[:_MOST_ROW_NUMBERS])
    if len(duplicates) > _MOST_ROW_NUMBERS:
        numbers += " and more"
    return [f"{sheet.name} has {len(duplicates):,} duplicate rows, each counted once: row {numbers}."]


def unique_rows(rows: list[MetadataRow], sheet: Sheet) -> Description:
    """One of a table's rows for each video. Raises AvshardsError where two disagree."""
    chosen = deduplicate_sheet(rows, sheet)
    return Description([rows[index] for index in chosen.kept], duplicate_row_notes(sheet, chosen.duplicates))


def unique_entries(rows: list[MetadataRow]) -> Description:
    """As `unique_rows`, for rows that have no numbers since they come from JSON or from several files."""

    def keep_first(first: int, duplicate: int) -> int:
        if disagreement(rows[first], rows[duplicate]):
            path = rows[duplicate]["path"]
            raise AvshardsError(f"The metadata has two different entries for {path!r}; keep one of the two.")
        return first

    chosen = deduplicate(map(name_of, rows), keep_first)
    notes = []
    repeated = {rows[index]["path"] for index in chosen.duplicates}
    if repeated:
        notes.append(f"{len(repeated):,} videos have duplicate entries, each counted once: {examples(repeated)}.")
    return Description([rows[index] for index in chosen.kept], notes)


def _normalised(name: str) -> str:
    return unicodedata.normalize("NFC", name)
