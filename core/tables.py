"""Reading CSV and Parquet as people save them, and writing CSV that a spreadsheet takes as text."""

import csv
import io
import itertools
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
HEADER_WITHIN_LINES = 50
_FORMULA = re.compile(r"'*\s*[=+\-@]|[\t\r]")
_ZIP = b"PK\x03\x04"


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
        """Empty cells where there is no such column."""
        return self.columns.get(name) or [""] * len(self)

    def parsed(self, name: str, parse: Callable[[str], T]) -> list[T]:
        """A column through `parse`, whose ValueError says what is allowed and is reported with the row."""
        cells, values = self.column(name), {}
        for cell in dict.fromkeys(cells):
            try:
                values[cell] = parse(cell)
            except ValueError as error:
                raise self.error(cells.index(cell), f"{name} is {cell!r}; {error}") from None
        return [values[cell] for cell in cells]

    def error(self, index: int, problem: str) -> AvshardsError:
        return AvshardsError(f"{self.name}, row {self.row_numbers[index]}: {problem}")


def read_table(place: Place, *, required: Sequence[str], aliases: Mapping[str, str] | None = None) -> Sheet:
    """The header is the first line that names all `required` columns; a column without a name is `column_N`.

    `aliases` maps other names to the caller's, and applies where the caller's own is absent.
    """
    location = Location.of(place)
    content = _read(location)
    if content.startswith(b"PAR1") or location.name.lower().endswith(".parquet"):
        return _read_parquet(location, content, required, aliases or {})
    # Files joined end to end each bring a byte order mark.
    lines = io.StringIO(_decode(location, content).replace("\ufeff", ""), newline="").readlines()
    headers = []
    for (start, line), delimiter in itertools.product(enumerate(lines[:HEADER_WITHIN_LINES]), DELIMITERS):
        if len(line) < csv.field_size_limit():
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if set(required) <= set(names := _names(header, aliases or {})):
                headers.append((sum(bool(cell.strip()) for cell in header) == 1, start, delimiter, names))
    if headers:
        # A word alone on its line, such as "Video", is a title where a fuller header follows.
        return _read_rows(location, lines, *min(headers, key=lambda found: found[0])[1:])
    first = next((line.strip() for line in lines if line.strip()), None)
    found = f"it starts with {first[:80]!r}" if first else "it is empty"
    raise NoHeaderError(f"{location} needs a header row with {_listed(required)}; {found}.")


def read_text(place: Place) -> str:
    location = Location.of(place)
    return _decode(location, _read(location))


def write_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_table` removes."""
    # Python before 3.13 quotes a line break only if it is among the writer's own line ending.
    writer = csv.writer(_WithNewlines(stream), lineterminator="\r\n")
    writer.writerows(map(_safe, row) for row in itertools.chain([header], rows))


def save_csv(place: Place, table: pa.Table) -> None:
    stream = io.StringIO()
    write_csv(stream, table.column_names, zip(*(column.to_pylist() for column in table.columns), strict=True))
    Location.of(place).write_bytes(stream.getvalue().encode())


@dataclass(frozen=True)
class _WithNewlines:
    """Passes on each row that a CSV writer gives it, ending in a newline alone."""

    stream: TextIO

    def write(self, row: str) -> None:
        self.stream.write(row.removesuffix("\r\n") + "\n")


def _safe(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _read(location: Location) -> bytes:
    try:
        return location.read_bytes()
    except FileNotFoundError:
        raise AvshardsError(f"{location} does not exist.") from None


def _decode(location: Location, content: bytes) -> str:
    if content.startswith(_ZIP):
        raise AvshardsError(f"{location} is a workbook or a zip archive; unpack it, or save it as CSV UTF-8.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise AvshardsError(f"{location}, row {line}: this is not UTF-8 text; save the file as CSV UTF-8.") from None


def _listed(required: Sequence[str]) -> str:
    return f"the column{'s' * (len(required) > 1)} {', '.join(required)}"


def _names(header: Sequence[str], aliases: Mapping[str, str]) -> list[str]:
    names = [re.sub(r"[\s-]+", "_", name.strip("\ufeff").strip().lower()) for name in header]
    for alias, name in aliases.items():
        if alias in names and name not in names:
            names[names.index(alias)] = name
    return [name or f"column_{number}" for number, name in enumerate(names, 1)]


def _refuse_repeats(location: Location, names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise AvshardsError(f"{location} has {count} columns named {name!r}; rename or remove all but one.")


def _read_rows(location: Location, lines: list[str], start: int, delimiter: str, names: list[str]) -> Sheet:
    _refuse_repeats(location, names)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, numbers, number = [], [], start + 1
    header = None
    try:
        for raw in reader:
            cells = list(map(str.strip, raw))
            header = header or cells
            if any(cells[len(names) :]):
                raise csv.Error(f"it has {len(cells)} cells and the header {len(names)}")
            # Files joined end to end repeat their header.
            if any(cells) and cells != header:
                rows.append(cells[: len(names)] + [""] * (len(names) - len(cells)))
                numbers.append(number)
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise AvshardsError(
            f"{location}, row {number}: {error}; a cell that holds {delimiter!r} needs a quote at each end."
        ) from None
    columns = {
        name: [_unguarded(cell) if "'" in (cell := row[position]) else cell for row in rows]
        for position, name in enumerate(names)
    }
    kept = {name: cells for name, cells in columns.items() if any(cells) or not name.startswith("column_")}
    return Sheet(str(location), kept, numbers)


def _unguarded(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell, 1) else cell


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
    return "" if value is None or value != value else str(value).strip()
