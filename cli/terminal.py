"""Tables, counts and sizes as the commands print them."""

from collections.abc import Iterable, Sequence
from typing import Any

from tqdm import tqdm


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print aligned columns: numbers to the right, null as a dash, control characters escaped."""
    rows = list(rows)
    lines = [[_cell(value) for value in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    paddings = [str.rjust if _has_number(rows, column) else str.ljust for column in range(len(header))]
    for line in lines:
        padded = (pad(cell, width) for pad, cell, width in zip(paddings, line, widths, strict=True))
        print("  ".join(padded).rstrip())


def format_bytes(count: float) -> str:
    """A size such as `17.6MB`."""
    return tqdm.format_sizeof(count, "B")


def escaped(text: str) -> str:
    """`text` with its control characters spelled out. Names come from users' files, and a terminal would obey them."""
    return text if text.isprintable() else repr(text)[1:-1]


def _has_number(rows: list[Sequence[Any]], column: int) -> bool:
    return any(isinstance(row[column], int | float) for row in rows)


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.6g}"
    return escaped(str(value))
