"""Reading the lists in which people publish a split: a table with a header, or one file of paths per split."""

import csv
import re
from dataclasses import dataclass

from pyarrow import fs

from ...core.errors import AvshardsError
from ...core.storage import Location, Place
from ...core.tables import DELIMITERS, NoHeaderError, Sheet, read_table, read_text
from ..paths import PATH_OR_KEY_ALIASES, parse_path, parse_split, tidy_path

_ALIASES = PATH_OR_KEY_ALIASES | dict.fromkeys(["set", "subset", "partition"], "split")
_LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list", ".parquet")
# Labels and frame counts before or after a path, as in "1 a.mp4" and "a.mp4 300 fake".
_TAGS = re.compile(r"^((\d+|real|fake) +){1,4}|( +(\d+|real|fake)){1,4}$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Entry:
    """One row or line of a list."""

    # What its path may be, the likeliest first. In "take 2" the number may be a label or a part of the name.
    readings: list[str]
    split: str | None
    file: str
    row: int

    @property
    def path(self) -> str:
        """The path by which messages name the entry."""
        return tidy_path(self.readings[0])

    @property
    def where(self) -> str:
        return f"{self.file}, row {self.row}"


def read_entries(place: Place) -> list[Entry]:
    """Read one argument of `--import`.

    Args:
        place: A file, `SPLIT=FILE`, or a folder, of which the lists that are named after a split are read.

    Raises:
        AvshardsError: A list is empty or unreadable, or nothing says which split it lists.
    """
    stated_split, location = _parse_argument(place)
    if location.info().type != fs.FileType.Directory:
        return _read_file(location, stated_split)
    names = sorted(info.base_name for info in location.list() if info.is_file and _is_split_list(info.base_name))
    if stated_split or not names:
        raise AvshardsError(f"{location} is a folder; give a list, or a folder of lists named like train.txt.")
    return [entry for name in names for entry in _read_file(location / name, stated_split=None)]


def _parse_argument(place: Place) -> tuple[str | None, Location]:
    """The split and the file of `SPLIT=FILE`. Anything else is a location with no stated split."""
    if isinstance(place, str) and "=" in place:
        prefix, file = place.split("=", maxsplit=1)
        stated_split = _as_split(prefix)
        if stated_split:
            return stated_split, Location.of(file)
    return None, Location.of(place)


def _is_split_list(name: str) -> bool:
    is_hidden = name.startswith(".")
    return not is_hidden and name.lower().endswith(_LIST_SUFFIXES) and _split_in_name(name) is not None


def _read_file(file: Location, stated_split: str | None) -> list[Entry]:
    split_of_file = stated_split or _split_in_name(file.name)
    try:
        sheet = read_table(file, required=["path"], aliases=_ALIASES)
    except NoHeaderError:
        return _read_lines(file, split_of_file)
    if not len(sheet):
        raise _empty_list_error(file)

    splits = sheet.parsed("split", parse_split)
    if not any(splits):
        splits = [_require_split(file, split_of_file)] * len(sheet)
    elif stated_split:
        _refuse_other_splits(sheet, splits, stated_split)
    # This only refuses a cell that is no path. The matcher gets each as written, which may be the manifest's spelling.
    sheet.parsed("path", parse_path)
    rows = zip(sheet.column("path"), splits, sheet.row_numbers, strict=True)
    return [Entry([path], split, sheet.name, number) for path, split, number in rows]


def _refuse_other_splits(sheet: Sheet, splits: list[str | None], stated_split: str) -> None:
    for index, split in enumerate(splits):
        if split != stated_split:
            raise sheet.error(index, f"its split is {split or 'empty'}; give this file without `{stated_split}=`.")


def _read_lines(file: Location, split_of_file: str | None) -> list[Entry]:
    """Read a list without a header: a path a line, perhaps with a label or its split beside it."""
    entries = []
    for number, raw_line in enumerate(read_text(file).splitlines(), start=1):
        line = raw_line.strip()
        is_blank = not line.strip(DELIMITERS + " ")
        if is_blank or line.startswith("#"):
            continue
        if "\0" in line or len(line) > csv.field_size_limit():
            raise AvshardsError(f"{file}, row {number}: this is not a path; give a list of paths as UTF-8 text.")
        cells = _cells_of(line)
        split = _require_split(file, _split_beside_path(cells) or split_of_file)
        path = max(cells, key=_likeness_to_a_path, default=line)
        readings = dict.fromkeys([line, path, _TAGS.sub("", path)])
        entries.append(Entry(list(readings), split, file.uri, number))
    if not entries:
        raise _empty_list_error(file)
    return entries


def _cells_of(line: str) -> list[str]:
    """A line's filled cells. A space divides cells only before a closing split, since paths hold spaces too."""
    delimiter = max(DELIMITERS, key=line.count)
    raw_cells = next(csv.reader([line], delimiter=delimiter))
    cells = [cell.strip() for cell in raw_cells if cell.strip()]
    if len(cells) != 1:
        return cells
    before_and_last_word = cells[0].rsplit(maxsplit=1)
    if _as_split(before_and_last_word[-1]):
        return before_and_last_word
    return cells


def _split_beside_path(cells: list[str]) -> str | None:
    """The first split that a line's cells name. A cell that stands alone is the path, whatever it says."""
    if len(cells) < 2:
        return None
    for cell in cells:
        split = _as_split(cell)
        if split:
            return split
    return None


def _likeness_to_a_path(cell: str) -> tuple[bool, bool, int]:
    """A sort key: a path has a slash or an extension and is long, while its label has neither and is short."""
    has_slash = "/" in cell or "\\" in cell
    has_extension = "." in cell
    return has_slash, has_extension, len(cell)


def _empty_list_error(file: Location) -> AvshardsError:
    return AvshardsError(f"{file} lists no videos; leave it out if that is meant.")


def _require_split(file: Location, split: str | None) -> str:
    if split is None:
        raise AvshardsError(
            f"Nothing says which split {file} lists; give it the columns path and split, or say test={file.name}."
        )
    return split


def _split_in_name(name: str) -> str | None:
    """The split that a file is named after, as in trainlist01.txt. None where it names none, or several."""
    words = re.findall(r"[a-z]+", name.lower())
    stems = [word.removesuffix("list").removesuffix("set") for word in words]
    splits = {_as_split(stem) for stem in stems} - {None}
    return splits.pop() if len(splits) == 1 else None


def _as_split(word: str) -> str | None:
    """The split that `word` names, or None for any other word."""
    try:
        return parse_split(word)
    except ValueError:
        return None
