"""Putting the results of processing into a manifest's rows."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .schema import MEASURED, SCHEMA, STORED, with_columns

Row = dict[str, Any]
RESULT_COLUMNS = (*MEASURED.names, *STORED.names)


def with_results(manifest: pa.Table, results: Iterable[Row], columns: Collection[str] = RESULT_COLUMNS) -> pa.Table:
    """`manifest` with `columns` replaced in the rows that `results` name by key; the last result for a key counts."""
    latest = list({result["key"]: result for result in results}.values())
    if not latest:
        return manifest
    return overlay(manifest, pa.Table.from_pylist(latest, pa.schema(SCHEMA.field(name) for name in ("key", *columns))))


def overlay(manifest: pa.Table, updates: pa.Table) -> pa.Table:
    """`manifest` with the columns of `updates` replaced in the rows of the same key."""
    found = pc.index_in(manifest["key"], updates["key"]).fill_null(-1).to_numpy()
    picks = np.where(found < 0, np.arange(len(manifest)), len(manifest) + found)
    names = [name for name in updates.column_names if name != "key"]
    both = pa.concat_tables([manifest.select(names), updates.select(names)]).take(picks)
    return with_columns(manifest, **{name: both[name] for name in names})


def as_lost(rows: pa.Table) -> list[Row]:
    """Results that make these rows pending, and keep what tells their samples and videos again."""
    lost = {"status": "pending", "error": "its sample has gone or is damaged"}
    return [row | lost for row in rows.select(["key", "content_hash", "sample_crc"]).to_pylist()]


def as_pending(keys: Iterable[str], *, error: str | None = None) -> list[Row]:
    return [{"key": key, "status": "pending", "error": error} for key in keys]
