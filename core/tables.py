"""Reading CSV and Parquet as people save them, and writing CSV that a spreadsheet takes as text."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TextIO, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from .errors import AvshardsError
from .storage import Location, Place

T = TypeVar("T")

DELIMITERS = ",;\t|"
# Leaves room for a title and notes above the header.
HEADER_WITHIN_LINES = 50
# Text that a spreadsheet would run, also behind the apostrophes that guard it.
_FORMULA = re.compile(r"'*\s*[=+\-@]|[\t\r]")
_ZIP_START = b"PK\x03\x04"
_PARQUET_START = b"PAR1"
_BYTE_ORDER_MARK = "\ufeff"
# How much of a file's first line an error quotes.
_QUOTED_CHARACTERS = 80


class NoHeaderError(AvshardsError):
    """No line of a text file names the required columns."""


@dataclass(frozen=True)
class Sheet:
    """A table of trimmed text, "" where a cell is empty. Column names are in lower case, with underscores."""

    name: str
    columns: dict[str, list[str]]
    row_numbers: Sequence[int]  # as an editor or a spreadsheet shows them
    typed: pa.Table | None = None  # a Parquet file's own values, under the same names

    def __len__(self) -> int:
        return len(self.row_numbers)

    def column(self, name: str) -> list[str]:
        """The cells of a column; empty ones where there is no such column."""
        return self.columns.get(name) or [""] * len(self)

    def parsed(self, name: str, parse: Callable[[str], T]) -> list[T]:
        """A column through `parse`, whose ValueError says what is allowed and is reported with the row."""
        cells = self.column(name)
        values = {}
        for cell in dict.fromkeys(cells):
            try:
                values[cell] = parse(cell)
            except ValueError as error:
                raise self.error(cells.index(cell), f"{name} is {cell!r}; {error}") from None
        return [values[cell] for cell in cells]

    def error(self, index: int, problem: str) -> AvshardsError:
        """An error that names the file and the row of the cell at `index`."""
        return AvshardsError(f"{self.name}, row {self.row_numbers[index]}: {problem}")


@dataclass(frozen=True)
class _Header:
    line_index: int
    delimiter: str
    names: list[str]
    is_one_word: bool


def read_table(place: Place, *, required: Sequence[str], aliases: Mapping[str, str] | None = None) -> Sheet:
    """Read a CSV or Parquet file as text. A column without a name is called `column_N`.

    Args:
        place: The file.
        required: The columns that it must have. The header is the first line that names them all.
        aliases: Maps other names to the caller's. One applies only where the caller's own name is absent.

    Raises:
        NoHeaderError: No line of a text file names the required columns.
    """
    aliases = aliases or {}
    location = Location.of(place)
    content = _read(location)
    if content.startswith(_PARQUET_START) or location.name.lower().endswith(".parquet"):
        return _read_parquet(location, content, required, aliases)

    # Files joined end to end each bring a byte order mark.
    text = _decode(location, content).replace(_BYTE_ORDER_MARK, "")
    lines = io.StringIO(text, newline="").readlines()
    header = _find_header(lines, required, aliases)
    if header is None:
        first_line = next((line.strip() for line in lines if line.strip()), None)
        found = f"it starts with {first_line[:_QUOTED_CHARACTERS]!r}" if first_line else "it is empty"
        raise NoHeaderError(f"{location} needs a header row with {_listed(required)}; {found}.")
    return _read_csv(location, lines, header)


def read_text(place: Place) -> str:
    """The content of a user's UTF-8 file."""
    location = Location.of(place)
    return _decode(location, _read(location))


def write_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write CSV. Text that a spreadsheet would run as a formula gets an apostrophe, which `read_table` removes."""
    # Python before 3.13 quotes a line break only if it is among the writer's own line ending.
    writer = csv.writer(_WithNewlines(stream), lineterminator="\r\n")
    writer.writerow(map(_guarded, header))
    writer.writerows(map(_guarded, row) for row in rows)


def save_csv(place: Place, table: pa.Table) -> None:
    """Write `table` to a file, as `write_csv` does."""
    columns = [column.to_pylist() for column in table.columns]
    stream = io.StringIO()
    write_csv(stream, table.column_names, zip(*columns, strict=True))
    Location.of(place).write_bytes(stream.getvalue().encode())


@dataclass(frozen=True)
class _WithNewlines:
    """Passes on each row that a CSV writer gives it, ending in a newline alone."""

    stream: TextIO

    def write(self, row: str) -> None:
        self.stream.write(row.removesuffix("\r\n") + "\n")


def _guarded(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return value


def _read(location: Location) -> bytes:
    try:
        return location.read_bytes()
    except FileNotFoundError:
        raise AvshardsError(f"{location} does not exist.") from None


def _decode(location: Location, content: bytes) -> str:
    if content.startswith(_ZIP_START):
        raise AvshardsError(f"{location} is a workbook or a zip archive; unpack it, or save it as CSV UTF-8.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise AvshardsError(f"{location}, row {line}: this is not UTF-8 text; save the file as CSV UTF-8.") from None


def _listed(required: Sequence[str]) -> str:
    noun = "columns" if len(required) > 1 else "column"
    return f"the {noun} {', '.join(required)}"


def _names(header: Sequence[str], aliases: Mapping[str, str]) -> list[str]:
    """A header's cells as column names: in lower case, with underscores, and with aliases replaced."""
    trimmed = [cell.strip(_BYTE_ORDER_MARK).strip() for cell in header]
    names = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in trimmed]
    for alias, name in aliases.items():
        if alias in names and name not in names:
            names[names.index(alias)] = name
    return [name or f"column_{number}" for number, name in enumerate(names, 1)]


def _refuse_repeats(location: Location, names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise AvshardsError(f"{location} has {count} columns named {name!r}; rename or remove all but one.")


def _find_header(lines: list[str], required: Sequence[str], aliases: Mapping[str, str]) -> _Header | None:
    """The first line that, cut at some delimiter, names all the `required` columns."""
    candidates = []
    for line_index, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        if len(line) >= csv.field_size_limit():
            continue
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = _names(cells, aliases)
            if set(required) <= set(names):
                words = [cell for cell in cells if cell.strip()]
                candidates.append(_Header(line_index, delimiter, names, is_one_word=len(words) == 1))
    # A word alone on its line, such as "Video", is a title where a fuller header follows.
    fuller = [candidate for candidate in candidates if not candidate.is_one_word]
    return next(iter(fuller or candidates), None)


def _read_csv(location: Location, lines: list[str], header: _Header) -> Sheet:
    _refuse_repeats(location, header.names)
    rows, row_numbers = _read_rows(location, lines, header)
    columns = {}
    for position, name in enumerate(header.names):
        cells = [row[position] for row in rows]
        is_blank = name.startswith("column_") and not any(cells)
        if not is_blank:
            columns[name] = [_unguarded(cell) if cell.startswith("'") else cell for cell in cells]
    return Sheet(str(location), columns, row_numbers)


def _read_rows(location: Location, lines: list[str], header: _Header) -> tuple[list[list[str]], list[int]]:
    """The rows under the header, each with a cell for every column, and the number of the line where each starts."""
    width = len(header.names)
    reader = csv.reader(lines[header.line_index :], delimiter=header.delimiter, skipinitialspace=True, strict=True)
    rows = []
    row_numbers = []
    row_number = header.line_index + 1
    header_cells = None
    try:
        for raw in reader:
            cells = list(map(str.strip, raw))
            if header_cells is None:
                header_cells = cells
            if any(cells[width:]):
                raise csv.Error(f"it has {len(cells)} cells and the header {width}")
            # Files joined end to end repeat their header.
            if any(cells) and cells != header_cells:
                padding = [""] * (width - len(cells))
                rows.append(cells[:width] + padding)
                row_numbers.append(row_number)
            row_number = header.line_index + reader.line_num + 1
    except csv.Error as error:
        raise AvshardsError(
            f"{location}, row {row_number}: {error}; a cell that holds {header.delimiter!r} needs a quote at each end."
        ) from None
    return rows, row_numbers


def _unguarded(cell: str) -> str:
    """A cell that starts with an apostrophe, without it if it guards a formula."""
    return cell[1:] if _FORMULA.match(cell, 1) else cell


def _read_parquet(location: Location, content: bytes, required: Sequence[str], aliases: Mapping[str, str]) -> Sheet:
    try:
        table = pq.ParquetFile(pa.BufferReader(content)).read()
    except (pa.ArrowException, OSError) as error:
        raise AvshardsError(f"{location} is not a readable Parquet file: {error}") from None
    names = _names(table.column_names, aliases)
    _refuse_repeats(location, names)
    if not set(required) <= set(names):
        raise AvshardsError(f"{location} needs {_listed(required)}; it has {', '.join(names)}.")
    table = table.rename_columns(names)
    columns = {name: [_as_text(value) for value in table[name].to_pylist()] for name in names}
    return Sheet(str(location), columns, range(1, len(table) + 1), table)


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return "|".join(map(_as_text, value))
    is_nan = value != value
    if value is None or is_nan:
        return ""
    return str(value).strip()
