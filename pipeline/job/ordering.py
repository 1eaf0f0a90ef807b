"""The order in which videos are processed, every beginning of which is a fair sample.

Videos of one label and method form a stratum. Each stratum is shuffled, and its videos are spaced evenly between 0 and
1. Sorting all videos by that position interleaves the strata, so the first N hold each in proportion to its size.
"""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...manifests.results import has_key_in
from ...manifests.schema import Status

# A key ends in this many hexadecimal digits of its path's hash. Sorting by them is a shuffle that needs no seed.
_KEY_HASH_DIGITS = 16


def videos_to_process(manifest: pa.Table, *, limit: int | None, again: Collection[str] = ()) -> pa.Table:
    """The pending rows and those whose keys are in `again`, in fair order.

    `limit` counts the videos that were done before too, so one command always means the same videos.
    """
    present = manifest.filter(pc.field("status") != Status.MISSING)
    within_limit = present.take(fair_order(present)[:limit])
    is_pending = pc.field("status") == Status.PENDING
    return within_limit.filter(is_pending | has_key_in(again))


def fair_order(manifest: pa.Table) -> np.ndarray:
    """The manifest's row numbers in the order of processing, as int64 [rows]."""
    key_hashes = pc.utf8_slice_codeunits(manifest["key"], -_KEY_HASH_DIGITS)
    shuffled = pc.sort_indices(key_hashes).to_numpy().astype(np.int64)
    stratum_names = pc.binary_join_element_wise(manifest["label"], manifest["method"], "/", null_handling="replace")
    strata = stratum_names.take(shuffled).combine_chunks().dictionary_encode().indices.to_numpy()
    positions = _even_positions(strata)
    return shuffled[np.argsort(positions, kind="stable")]


def _even_positions(strata: np.ndarray) -> np.ndarray:
    """Place the k-th of a stratum's n videos, counted from 0, at (k + 0.5) / n. Both arrays are [rows]."""
    sizes = np.bincount(strata)
    by_stratum = np.argsort(strata, kind="stable")
    stratum_starts = np.cumsum(sizes) - sizes
    ranks = np.empty(len(strata))
    ranks[by_stratum] = np.arange(len(strata)) - np.repeat(stratum_starts, sizes)
    return (ranks + 0.5) / sizes[strata]
