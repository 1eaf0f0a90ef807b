"""Sparse matrices that relate two sets of codes, such as videos and people. Codes come from `arrays.py`."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components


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


def membership(groups: np.ndarray, num_groups: int) -> sparse.csr_array:
    """The group of each item, int [items], as a sparse 0 or 1 [items, groups]. The row of NONE is empty."""
    num_items = len(groups)
    return incidence(np.arange(num_items), groups, (num_items, num_groups))
