"""Arrow columns as NumPy arrays: truth values, and codes that number their distinct values."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# The code of a null, or of a value that was not found.
NONE = -1


def is_true(column: pa.ChunkedArray) -> np.ndarray:
    """A column of truth values as bool [rows], with null as false."""
    return column.fill_null(False).to_numpy()


def equals(column: pa.ChunkedArray, value: object) -> np.ndarray:
    """Which rows hold `value`, as bool [rows]."""
    return is_true(pc.equal(column, value))


def is_in(column: pa.ChunkedArray, values: Iterable[object]) -> np.ndarray:
    """Which rows hold one of `values`, as bool [rows]."""
    return is_true(pc.is_in(column, pa.array(list(values), column.type)))


def has_values(column: pa.ChunkedArray) -> bool:
    """Whether any row of a column is not null."""
    return column.null_count < len(column)


def encode(column: pa.ChunkedArray, *, sort: bool = False) -> tuple[np.ndarray, pa.Array]:
    """Number a column's distinct values. Returns each row's code (NONE for null), and the values by their codes."""
    distinct = column.unique().drop_null()
    if sort:
        distinct = distinct.sort()
    return positions(column, distinct), distinct


def positions(column: pa.ChunkedArray, among: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Where each value first stands in `among`, or NONE."""
    found = pc.index_in(column, among, skip_nulls=True)
    return found.fill_null(NONE).to_numpy().astype(np.int64)


def look_up(table: np.ndarray, codes: np.ndarray, *, default: int = NONE) -> np.ndarray:
    """`table[codes]`, with `default` wherever the code is NONE."""
    found = np.full(len(codes), default, table.dtype)
    is_known = codes != NONE
    found[is_known] = table[codes[is_known]]
    return found
