"""Reading the lists in which people publish a split: a table with a header, or one file of paths per split."""

import csv
import posixpath
import re
from dataclasses import dataclass

from pyarrow import fs

from ...core.errors import AvshardsError
from ...core.storage import Location, Place
from ...core.tables import DELIMITERS, NoHeaderError, Sheet, read_table, read_text
from ..datasets.values import parse_path, parse_split
from ..datasets.video_list import ALIASES

_ALIASES = ALIASES | dict.fromkeys(["set", "subset", "partition"], "split")
_LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list", ".parquet")
# Labels and frame counts before or after a path.
_TAGS = re.compile(r"^((\d+|real|fake) +){1,4}|( +(\d+|real|fake)){1,4}$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Entry:
    readings: list[str]  # what the line's path may be, the likeliest first
    split: str | None
    file: str
    row: int

    @property
    def where(self) -> str:
        return f"{self.file}, row {self.row}"


def read_entries(place: Place) -> list[Entry]:
    """`place` is a file, `SPLIT=FILE`, or a folder, of which the lists that are named after a split are read."""
    prefix, equals, rest = place.partition("=") if isinstance(place, str) else ("", "", "")
    stated = _as_split(prefix) if equals else None
    location = Location.of(rest if stated else place)
    if location.info().type != fs.FileType.Directory:
        return _read_file(location, stated)
    names = [entry.base_name for entry in location.list() if entry.is_file and not entry.base_name.startswith(".")]
    names = sorted(name for name in names if name.lower().endswith(_LIST_SUFFIXES) and _split_in_name(name))
    if stated or not names:
        raise AvshardsError(f"{location} is a folder; give a list, or a folder of lists named like train.txt.")
    return [entry for name in names for entry in _read_file(location / name, None)]


def _read_file(file: Location, stated: str | None) -> list[Entry]:
    try:
        sheet = read_table(file, required=["path"], aliases=_ALIASES)
    except NoHeaderError:
        return _read_lines(file, stated or _split_in_name(file.name))
    if not len(sheet):
        raise _empty(file)
    splits = sheet.parsed("split", parse_split)
    if not any(splits):
        splits = [_known(file, stated or _split_in_name(file.name))] * len(sheet)
    elif stated:
        _refuse_other_splits(sheet, splits, stated)
    rows = zip(sheet.parsed("path", parse_path), splits, sheet.row_numbers, strict=True)
    return [Entry([path], split, sheet.name, number) for path, split, number in rows]


def _refuse_other_splits(sheet: Sheet, splits: list[str | None], stated: str) -> None:
    for index, split in enumerate(splits):
        if split != stated:
            raise sheet.error(index, f"its split is {split or 'empty'}; give this file without `{stated}=`.")


def _read_lines(file: Location, split: str | None) -> list[Entry]:
    """A path a line, perhaps with a label or its split beside it."""
    entries = []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        line = line.strip()
        if not line.strip(DELIMITERS + " ") or line.startswith("#"):
            continue
        if "\0" in line or len(line) > csv.field_size_limit():
            raise AvshardsError(f"{file}, row {number}: this is not a path; give a list of paths as UTF-8 text.")
        delimiter = max(DELIMITERS, key=line.count)
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter)) if cell.strip()]
        if len(cells) == 1 and _as_split(cells[0].split()[-1]):
            cells = cells[0].rsplit(maxsplit=1)
        own = next(filter(None, map(_as_split, cells)), None) if len(cells) > 1 else None
        # A path has a slash or an extension, and its label has neither.
        path = max(cells or [line], key=lambda cell: ("/" in cell or "\\" in cell, "." in cell, len(cell)))
        readings = dict.fromkeys([line, path, _TAGS.sub("", path)])
        paths = [posixpath.normpath(reading.replace("\\", "/")) for reading in readings]
        entries.append(Entry(paths, _known(file, own or split), file.uri, number))
    if not entries:
        raise _empty(file)
    return entries


def _empty(file: Location) -> AvshardsError:
    return AvshardsError(f"{file} lists no videos; leave it out if that is meant.")


def _known(file: Location, split: str | None) -> str:
    if split is None:
        raise AvshardsError(
            f"Nothing says which split {file} lists; give it the columns path and split, or say test={file.name}."
        )
    return split


def _split_in_name(name: str) -> str | None:
    words = re.findall(r"[a-z]+", name.lower())
    named = {_as_split(word.removesuffix("list").removesuffix("set")) for word in words} - {None}
    return named.pop() if len(named) == 1 else None


def _as_split(word: str) -> str | None:
    try:
        return parse_split(word)
    except ValueError:
        return None
