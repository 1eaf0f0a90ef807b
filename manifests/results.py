"""Putting the results of processing into a manifest's rows, and picking rows by what has become of them."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .rows import ManifestRow
from .schema import MEASURED, SCHEMA, STORED, Status, with_columns

# What became of one video: its key and any of the manifest's columns. A column that is left out stands for null.
Result = Mapping[str, Any]

# What processing fills.
RESULT_COLUMNS = (*MEASURED.names, *STORED.names)
# Which version of a source file a result belongs to.
SOURCE_COLUMNS = ("source_bytes", "source_mtime_ns")

# Filters for rows. One whose sample has gone or is damaged keeps its checksum, until the sample is back or made again.
HAS_HAD_SAMPLE = pc.field("sample_crc").is_valid()
IS_STORED = pc.field("shard").is_valid()
IS_LOST = HAS_HAD_SAMPLE & ~IS_STORED


def has_key_in(keys: Iterable[str] | pa.Array | pa.ChunkedArray) -> pc.Expression:
    """A filter for the rows with these keys, of which there may be none."""
    if isinstance(keys, pa.ChunkedArray):
        keys = keys.combine_chunks()
    elif not isinstance(keys, pa.Array):
        keys = pa.array(list(keys), pa.string())
    return pc.field("key").isin(keys)


def has_video_in(scanned: pa.Table) -> pc.Expression:
    """A filter for the rows whose files were found by the scan that made the manifest `scanned`."""
    found = scanned.select(["key", "status"]).filter(pc.field("status") != Status.MISSING)
    return has_key_in(found["key"])


def with_results(manifest: pa.Table, results: Iterable[Result], columns: Collection[str] = RESULT_COLUMNS) -> pa.Table:
    """`manifest` with `columns` replaced in the rows that `results` name by key. The last result for a key counts."""
    latest_by_key = {result["key"]: result for result in results}
    if not latest_by_key:
        return manifest
    schema = pa.schema(SCHEMA.field(name) for name in ("key", *columns))
    return overlay(manifest, pa.Table.from_pylist(list(latest_by_key.values()), schema))


def overlay(manifest: pa.Table, updates: pa.Table) -> pa.Table:
    """`manifest` with the columns of `updates` replaced in the rows of the same key."""
    names = [name for name in updates.column_names if name != "key"]
    # Arrow cannot assign to rows. So the updates go below the old values, and each row picks its own from the stack.
    stacked = pa.concat_tables([manifest.select(names), updates.select(names)])
    update_of_row = pc.index_in(manifest["key"], updates["key"]).fill_null(-1).to_numpy()
    is_updated = update_of_row >= 0
    picks = np.where(is_updated, len(manifest) + update_of_row, np.arange(len(manifest)))
    picked = stacked.take(picks)
    return with_columns(manifest, **{name: picked[name] for name in names})


def as_lost(rows: pa.Table) -> list[ManifestRow]:
    """Results that make these rows pending, and keep the checksums by which their samples and videos are known."""
    lost: ManifestRow = {"status": Status.PENDING, "error": "its sample has gone or is damaged"}
    return [row | lost for row in rows.select(["key", "content_hash", "sample_crc"]).to_pylist()]


def as_pending(keys: Iterable[str], *, error: str | None = None) -> list[ManifestRow]:
    """Results that make these rows pending, with no trace of any earlier result."""
    return [{"key": key, "status": Status.PENDING, "error": error} for key in keys]
