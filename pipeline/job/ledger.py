"""The manifest during a build: results gather in memory, and are saved every so often."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...manifests.lock import Lease
from ...manifests.schema import MEASURED, SCHEMA, STORED, with_columns
from ...manifests.storage import Location, with_retries
from ...manifests.store import write_manifest
from .records import Row, shard_number, shard_sizes

RESULT_COLUMNS = (*MEASURED.names, *STORED.names)
# Which version of a source file a result belongs to.
SOURCE_COLUMNS = ("source_bytes", "source_mtime_ns")
_SHORTEST_INTERVAL_S = 2
_SHARE_OF_TIME_SAVING = 0.02


class Ledger:
    def __init__(self, cache: Location, manifest: pa.Table, lease: Lease) -> None:
        self.cache, self.lease = cache, lease
        self._manifest = manifest
        self._results: list[Row] = []
        self._kept_keys: Collection[str] = ()
        self._failures: list[Row] = []
        self._last_number = max(map(shard_number, shard_sizes(cache)), default=-1)
        self._due = time.monotonic() + _SHORTEST_INTERVAL_S

    @property
    def manifest(self) -> pa.Table:
        self._manifest = with_results(self._manifest, self._results)
        self._results = []
        return self._manifest

    def add(self, results: Iterable[Row]) -> None:
        """Each replaces all that is measured and stored for its key."""
        for result in results:
            if result["key"] in self._kept_keys and result["status"] != "ok":
                self._failures.append(result)
            else:
                self._results.append(result)

    @contextmanager
    def keeping_samples(self, keys: Collection[str]) -> Iterator[list[Row]]:
        """Within the block, only a new sample replaces that of one of `keys`. Yields the failures that did not."""
        self._kept_keys = keys
        self._failures = []
        try:
            yield self._failures
        finally:
            self._kept_keys = ()

    def next_shard_number(self) -> int:
        self._last_number += 1
        return self._last_number

    def replace(self, manifest: pa.Table) -> None:
        """Take up and save a manifest that another step derived from this one."""
        if not manifest.equals(self.manifest, check_metadata=True):
            self._manifest = manifest
            self.save()

    def save(self) -> None:
        with_retries(self.save_once)

    def save_once(self) -> None:
        self.lease.check()
        write_manifest(self.cache, self.manifest)

    def save_if_due(self) -> None:
        """A save that fails is skipped, since shards have their records."""
        self.lease.check()
        started = time.monotonic()
        if self._results and started >= self._due:
            with suppress(OSError):
                self.save_once()
            ended = time.monotonic()
            self._due = ended + max(_SHORTEST_INTERVAL_S, (ended - started) / _SHARE_OF_TIME_SAVING)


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


def as_pending(keys: Iterable[str], *, error: str | None = None) -> list[Row]:
    return [{"key": key, "status": "pending", "error": error} for key in keys]
