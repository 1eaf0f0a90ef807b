"""Arrow columns as NumPy codes, and sparse matrices that relate two sets of codes."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from scipy.sparse.csgraph import connected_components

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


def tally(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]) -> sparse.csr_array:
    """A matrix that counts how often each pair of row and column is given. Pairs with NONE are skipped."""
    known = (rows >= 0) & (columns >= 0)
    ones = np.ones(known.sum(), np.int64)
    return sparse.csr_array((ones, (rows[known], columns[known])), shape=shape)


def incidence(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]) -> sparse.csr_array:
    """A matrix with 1 at each pair of row and column, however often it is given. Pairs with NONE are skipped."""
    matrix = tally(rows, columns, shape)
    matrix.data[:] = 1
    return matrix


def sizes(matrix: sparse.csr_array) -> np.ndarray:
    """How many entries each row holds."""
    return np.diff(matrix.indptr)


def components(ties: sparse.csr_array) -> np.ndarray:
    """The connected component of each column, as int [columns], where a row ties together all that it holds."""
    # Linking each of a row's columns to its first connects them as well as linking every pair would.
    row_sizes = sizes(ties)
    is_filled = row_sizes > 0
    row_starts = ties.indptr[:-1][is_filled]
    first_of_row = np.repeat(ties.indices[row_starts], row_sizes[is_filled])
    num_columns = ties.shape[1]
    graph = incidence(first_of_row, ties.indices, (num_columns, num_columns))
    _, component_of_column = connected_components(graph, directed=False)
    return component_of_column
