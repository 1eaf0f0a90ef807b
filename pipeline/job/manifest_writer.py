"""The manifest during a build: results gather in memory, and are saved every so often."""

import json
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.compute as pc

from ...core.lock import Lease
from ...core.storage import Location, with_retries
from ...manifests.results import RESULT_COLUMNS, with_results
from ...manifests.schema import ASSIGNED
from ...manifests.store import write_manifest
from ..shards.records import Row, shard_number, shard_sizes
from ..shards.shard import LABEL_COLUMNS

# Which version of a source file a result belongs to.
SOURCE_COLUMNS = ("source_bytes", "source_mtime_ns")
# A row whose sample has gone or is damaged keeps its checksum, until the sample is back or made again.
IS_LOST = pc.field("sample_crc").is_valid() & pc.field("shard").is_null()
# What was true of a video, and says nothing of other content under its name.
_OF_THE_CONTENT = (*LABEL_COLUMNS, "audio_fake_basis")
# What a split rests on.
_OF_THE_PEOPLE = ("identity", "identities", "official_split")
# In the manifest's metadata, from a sample's replacement until its old shard is discarded, which may take a later run.
_REPLACED_KEY = b"avshards.replaced_samples"
_SHORTEST_INTERVAL_S = 2
_SHARE_OF_TIME_SAVING = 0.02


class Ledger:
    def __init__(self, cache: Location, manifest: pa.Table, lease: Lease) -> None:
        self.cache, self.lease = cache, lease
        metadata = dict(manifest.schema.metadata or {})
        replaced = json.loads(metadata.pop(_REPLACED_KEY, "[]"))
        self._manifest = manifest.replace_schema_metadata(metadata)
        self._results: list[Row] = []
        self._kept_keys: Collection[str] = ()
        self._yielding_keys: Collection[str] = ()
        self._replacements: list[Row] = []
        self._failures: list[Row] = []
        self.replaced_samples: set[tuple[str, int]] = set(map(tuple, replaced))  # the key and checksum of each
        self._last_number = max(map(shard_number, shard_sizes(cache)), default=-1)
        self._due = time.monotonic() + _SHORTEST_INTERVAL_S

    @property
    def manifest(self) -> pa.Table:
        self._manifest = with_results(self._manifest, self._results)
        self._results = []
        if self._replacements:
            self._note_replaced([row["key"] for row in self._replacements if row["status"] == "ok"])
            self._manifest = with_samples(self._manifest, self._replacements)
            self._replacements = []
        return self._manifest

    def add(self, results: Iterable[Row]) -> None:
        """Each replaces all that is measured and stored for its key."""
        for result in results:
            key = result["key"]
            self._last_number = max(self._last_number, shard_number(result.get("shard") or ""))
            was_read = result.get("content_hash") is not None
            if key not in self._kept_keys:
                self._results.append(result)
            elif result["status"] == "ok" or (key in self._yielding_keys and was_read):
                self._replacements.append(result)
            else:
                self._failures.append(result)

    @contextmanager
    def keeping_samples(self, keys: Collection[str], *, yielding: Collection[str] = ()) -> Iterator[list[Row]]:
        """Within the block, only a new sample replaces that of one of `keys`. Yields the failures that did not.

        Those among them that are `yielding` also make way for a video that was read and gives no sample.
        """
        self._kept_keys = keys
        self._yielding_keys = yielding
        self._failures = []
        try:
            yield self._failures
        finally:
            self._kept_keys = ()

    def _note_replaced(self, keys: list[str]) -> None:
        """A sample of unknown origin is left out: it may be of another video, which nobody meant to replace."""
        is_replaced = pc.field("key").isin(pa.array(keys, pa.string())) & pc.field("source_bytes").is_valid()
        old = self._manifest.select(["key", "sample_crc", "source_bytes"]).filter(is_replaced)
        self.replaced_samples.update((row["key"], row["sample_crc"]) for row in old.to_pylist())

    @property
    def last_shard_number(self) -> int:
        return self._last_number

    def forget_replaced(self) -> None:
        """Drop the list of replaced samples, once none of them is left in `shards/`."""
        if self.replaced_samples:
            self.replaced_samples = set()
            self.save()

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
        manifest = self.manifest
        if self.replaced_samples:
            replaced = {_REPLACED_KEY: json.dumps(sorted(self.replaced_samples))}
            manifest = manifest.replace_schema_metadata((manifest.schema.metadata or {}) | replaced)
        write_manifest(self.cache, manifest)

    def save_if_due(self) -> None:
        """A save that fails is skipped, since shards have their records."""
        self.lease.check()
        started = time.monotonic()
        if (self._results or self._replacements) and started >= self._due:
            with suppress(OSError):
                self.save_once()
            ended = time.monotonic()
            self._due = ended + max(_SHORTEST_INTERVAL_S, (ended - started) / _SHARE_OF_TIME_SAVING)


def with_samples(manifest: pa.Table, rows: list[Row]) -> pa.Table:
    """`manifest` with these results and the files they came from.

    Other content takes no label from a row, and takes its split only if it is known to show the same people.
    """
    keys = pa.array([row["key"] for row in rows], pa.string())
    had_sample = pc.field("key").isin(keys) & pc.field("sample_crc").is_valid()
    old = manifest.select(["key", "content_hash", "sample_crc", *_OF_THE_PEOPLE]).filter(had_sample)
    before = {row["key"]: row for row in old.to_pylist()}
    of_other_content = [row for row in rows if row["key"] in before and not _is_same_video(before[row["key"]], row)]
    of_other_people = [row for row in of_other_content if not _shows_same_people(before[row["key"]], row)]
    manifest = with_results(manifest, of_other_content, _OF_THE_CONTENT)
    manifest = with_results(manifest, of_other_people, ASSIGNED.names)
    return with_results(manifest, rows, RESULT_COLUMNS + SOURCE_COLUMNS)


def _is_same_video(old: Row, new: Row) -> bool:
    return any(old[name] is not None and old[name] == new.get(name) for name in ("content_hash", "sample_crc"))


def _shows_same_people(old: Row, new: Row) -> bool:
    return old["identity"] is not None and all(old[name] == new.get(name) for name in _OF_THE_PEOPLE)
