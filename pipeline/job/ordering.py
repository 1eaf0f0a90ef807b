"""The order in which videos are processed, every beginning of which is a fair sample."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def fair_order(manifest: pa.Table) -> np.ndarray:
    """Row numbers, with each kind of video (its label and method) spread evenly and shuffled by its key's hash."""
    hashes = pc.utf8_slice_codeunits(manifest["key"], -16)
    shuffled = pc.sort_indices(hashes).to_numpy().astype(np.int64)
    names = pc.binary_join_element_wise(manifest["label"], manifest["method"], "/", null_handling="replace")
    kinds = names.take(shuffled).combine_chunks().dictionary_encode().indices.to_numpy()
    sizes = np.bincount(kinds)
    by_kind = np.argsort(kinds, kind="stable")
    ranks = np.empty(len(kinds))
    ranks[by_kind] = np.arange(len(kinds)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return shuffled[np.argsort((ranks + 0.5) / sizes[kinds], kind="stable")]


def videos_to_process(manifest: pa.Table, *, limit: int | None, again: Collection[str] = ()) -> pa.Table:
    """The pending rows and those whose keys are in `again`, in order.

    A limit counts those done before, so one command always means the same videos.
    """
    present = manifest.filter(pc.field("status") != "missing")
    is_wanted = (pc.field("status") == "pending") | pc.field("key").isin(pa.array(list(again), pa.string()))
    return present.take(fair_order(present)[:limit]).filter(is_wanted)
