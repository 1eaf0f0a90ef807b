"""The manifest during a build: results gather in memory, and are saved every so often.

A result that is never saved costs nothing if it has a sample, since the next build finds it in its shard's record.

The writer also guards the samples that are being made again. Such a video's row names its old sample until the new one
is in a shard. From then on the manifest's metadata lists the old sample as replaced, which lets `discarding.py` delete
it, in this run or after a kill in the next.
"""

import json
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ...core.lock import Lease
from ...core.storage import Location, with_retries
from ...manifests.results import Result, has_key_in, with_results
from ...manifests.schema import Status
from ...manifests.store import write_manifest
from ..shards.records import shard_number, shard_sizes
from .new_samples import with_samples

# The entry in the manifest's metadata that lists the replaced samples.
_REPLACED_KEY = b"avshards.replaced_samples"
# A save writes the whole manifest, so a large one is saved less often, to keep saving to this share of the time.
_SHARE_OF_TIME_SAVING = 0.02
# And a small one no more often than this.
_SHORTEST_INTERVAL_S = 2


class SampleId(NamedTuple):
    """One sample of a video. It is a tuple, since the manifest's metadata stores it as a pair."""

    key: str
    crc: int


@dataclass(frozen=True)
class FailedReplacement:
    """A video that was processed again and gave no sample, so that its old one stays."""

    key: str
    error: str | None


class ManifestWriter:
    """Holds the manifest of a cache whose writer lock the caller has.

    Attributes:
        cache: Where the manifest is saved.
        lease: The lock's lease, which is checked before every save.
        replaced_samples: The samples that a new one has replaced, and that may still lie in `shards/`.
        failed_replacements: The videos that have kept their old samples, in the order in which they failed.
        last_shard_number: The highest that is in use.
    """

    def __init__(self, cache: Location, manifest: pa.Table, lease: Lease) -> None:
        self.cache = cache
        self.lease = lease
        metadata = dict(manifest.schema.metadata or {})
        replaced = json.loads(metadata.pop(_REPLACED_KEY, "[]"))
        self.replaced_samples = {SampleId(key, crc) for key, crc in replaced}
        self.failed_replacements: list[FailedReplacement] = []
        self.last_shard_number = max(map(shard_number, shard_sizes(cache)), default=-1)

        self._manifest = manifest.replace_schema_metadata(metadata)
        # Changing a table copies its columns, so results wait in these two lists until the manifest is asked for.
        self._new_results: list[Result] = []
        self._new_replacements: list[Result] = []
        self._kept_keys: Collection[str] = ()
        self._expendable_keys: Collection[str] = ()
        self._next_save_at = time.monotonic() + _SHORTEST_INTERVAL_S

    @property
    def manifest(self) -> pa.Table:
        """The manifest with every result so far, saved or not."""
        self._manifest = with_results(self._manifest, self._new_results)
        self._new_results = []
        if self._new_replacements:
            self._note_replaced_samples()
            self._manifest = with_samples(self._manifest, self._new_replacements)
            self._new_replacements = []
        return self._manifest

    def add(self, results: Iterable[Result]) -> None:
        """Take in results, each of which replaces all that is measured and stored for its key."""
        for result in results:
            if result.get("shard"):
                self.last_shard_number = max(self.last_shard_number, shard_number(result["shard"]))
            if result["key"] not in self._kept_keys:
                self._new_results.append(result)
            elif self._may_displace_old_sample(result):
                self._new_replacements.append(result)
            else:
                self.failed_replacements.append(FailedReplacement(result["key"], result.get("error")))

    @contextmanager
    def keeping_samples(self, keys: Collection[str], *, expendable: Collection[str] = ()) -> Iterator[None]:
        """Within the block, let no failure take the place of a stored sample.

        Args:
            keys: The videos that have a sample and are processed again. Their failures go to `failed_replacements`.
            expendable: Those among them whose samples the user has given up. These also make way for a file that was
                read and gives no sample.
        """
        self._kept_keys = keys
        self._expendable_keys = expendable
        try:
            yield
        finally:
            self._kept_keys = ()
            self._expendable_keys = ()

    def next_shard_number(self) -> int:
        """Reserve the number of a new shard."""
        self.last_shard_number += 1
        return self.last_shard_number

    def replace(self, manifest: pa.Table) -> None:
        """Take up a manifest that another step derived from this one, and save it if it differs."""
        if not manifest.equals(self.manifest, check_metadata=True):
            self._manifest = manifest
            self.save()

    def forget_replaced(self) -> None:
        """Drop the list of replaced samples. The caller has seen to it that none of them is left in `shards/`."""
        if self.replaced_samples:
            self.replaced_samples = set()
            self.save()

    def save(self) -> None:
        """Save the manifest, trying again for a while if storage fails."""
        with_retries(self.save_once)

    def save_once(self) -> None:
        """Save the manifest in one attempt."""
        self.lease.check()
        manifest = self.manifest
        if self.replaced_samples:
            replaced = {_REPLACED_KEY: json.dumps(sorted(self.replaced_samples))}
            manifest = manifest.replace_schema_metadata((manifest.schema.metadata or {}) | replaced)
        write_manifest(self.cache, manifest)

    def save_if_due(self) -> None:
        """Save new results if enough time has passed. A save that fails is skipped, since shards have their records."""
        self.lease.check()
        started = time.monotonic()
        has_news = bool(self._new_results or self._new_replacements)
        if not has_news or started < self._next_save_at:
            return
        with suppress(OSError):
            self.save_once()
        ended = time.monotonic()
        interval_s = (ended - started) / _SHARE_OF_TIME_SAVING
        self._next_save_at = ended + max(_SHORTEST_INTERVAL_S, interval_s)

    def _may_displace_old_sample(self, result: Result) -> bool:
        if result["status"] == Status.OK:
            return True
        was_read = result.get("content_hash") is not None
        return was_read and result["key"] in self._expendable_keys

    def _note_replaced_samples(self) -> None:
        """List the samples that the waiting replacements are about to push out of the manifest."""
        keys = [result["key"] for result in self._new_replacements if result["status"] == Status.OK]
        # A sample of unknown origin is left out: it may be of another video, which nobody meant to replace.
        has_known_origin = pc.field("source_bytes").is_valid()
        samples = self._manifest.select(["key", "sample_crc", "source_bytes"])
        for row in samples.filter(has_key_in(keys) & has_known_origin).to_pylist():
            self.replaced_samples.add(SampleId(row["key"], row["sample_crc"]))
