"""Gathering finished samples into shards.

A sample's body stays in Ray's object store, on the node that made it, and the driver holds only a reference. Samples
gather in one open shard. Closing that starts a task on a worker, which fetches the bodies and writes the shard and its
record. The rows reach the manifest only when that task has ended well.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import OutOfDiskError, RayError, RayTaskError

from ...core.errors import AvshardsError
from ...manifests.rows import ManifestRow
from ..shards.records import shard_name
from .manifest_writer import ManifestWriter
from .nodes import describe, live_nodes
from .tasks import cannot_write, store_shard

# A shard closes by age as well as by size, so that a kill loses at most about this share of the run so far.
_AGE_AS_SHARE_OF_RUN = 0.25
# The least of that age, which keeps a run from starting with shards of one sample each.
_SHORTEST_AGE_S = 5
# The most of that age, and so about the most work that a kill costs a long run.
_LONGEST_AGE_S = 300
# Bounds a shard of tiny samples, since each is an argument of the task that writes it.
_MOST_SAMPLES = 2000
# After this many writers of one shard have died, its videos are processed again.
_WRITE_ATTEMPTS = 3
# No video is submitted while more shards than this are being written, or slow storage would fill the object store.
_MOST_WRITES = 2
# A larger cluster fills shards faster, and may write one more at a time for each so many workers.
_WORKERS_PER_FURTHER_WRITE = 8

_store_shard_task = ray.remote(num_cpus=1, max_retries=0)(store_shard)


@dataclass(frozen=True)
class FinishedSample:
    """A sample that is not in a shard yet."""

    row: ManifestRow
    body: ray.ObjectRef
    node: str | None  # that holds the body
    on_loss: Callable[[str], None]  # called with the reason if the body is lost


@dataclass(frozen=True)
class _Write:
    """A shard that is being written."""

    samples: list[FinishedSample]
    attempt: int  # counted from 1


class Packer:
    """Holds the open shard, and follows the tasks that write the closed ones."""

    def __init__(self, writer: ManifestWriter, *, shard_bytes: float) -> None:
        self._writer = writer
        self._shard_bytes = shard_bytes
        self._run_started_at = time.monotonic()
        self._open_samples: list[FinishedSample] = []
        self._open_bytes = 0
        self._opened_at = self._run_started_at
        self._writes: dict[ray.ObjectRef, _Write] = {}

    @property
    def writes(self) -> list[ray.ObjectRef]:
        """The tasks that are writing shards. The caller waits for them, and hands each to `collect`."""
        return list(self._writes)

    def is_backed_up(self, workers: int) -> bool:
        """Whether storage lags so far behind this many workers that they should get no new videos."""
        return len(self._writes) > _MOST_WRITES + workers // _WORKERS_PER_FURTHER_WRITE

    def add(self, sample: FinishedSample) -> None:
        """Put a sample in the open shard, and close that if it is full."""
        if not self._open_samples:
            self._opened_at = time.monotonic()
        self._open_samples.append(sample)
        self._open_bytes += sample.row["sample_bytes"]
        if self._open_bytes >= self._shard_bytes or len(self._open_samples) >= _MOST_SAMPLES:
            self.close_shard()

    def close_shard_if_old(self) -> None:
        """Close the open shard if a kill would now cost too much work."""
        now = time.monotonic()
        allowed_age_s = (now - self._run_started_at) * _AGE_AS_SHARE_OF_RUN
        allowed_age_s = min(max(allowed_age_s, _SHORTEST_AGE_S), _LONGEST_AGE_S)
        if now - self._opened_at >= allowed_age_s:
            self.close_shard()

    def close_shard(self) -> None:
        """Start writing the open shard, if it has any samples."""
        samples = self._open_samples
        self._open_samples = []
        self._open_bytes = 0
        self._start_write(samples, attempt=1)

    def collect(self, task: ray.ObjectRef) -> None:
        """Take in the result of a write that has ended. Raises `AvshardsError` if storage refused it."""
        write = self._writes.pop(task)
        try:
            placed_rows = ray.get(task)
        except RayError as error:
            cause = error.cause if isinstance(error, RayTaskError) else error
            if isinstance(cause, OSError | OutOfDiskError):
                raise cannot_write(self._writer.cache, describe(error)) from error
            self._salvage(write, reason=describe(error))
        else:
            self._writer.add(placed_rows)

    def finish(self, *, within_s: float) -> None:
        """Write what is open and wait for all writes. One that fails or is late costs only its own shard."""
        self.close_shard()
        deadline = time.monotonic() + within_s
        while self._writes:
            left_s = deadline - time.monotonic()
            if left_s <= 0:
                break
            ended, _ = ray.wait(self.writes, timeout=left_s)
            for task in ended:
                with suppress(AvshardsError):
                    self.collect(task)
        for task in self._writes:
            ray.cancel(task, force=True)

    def _start_write(self, samples: list[FinishedSample], *, attempt: int) -> None:
        if not samples:
            return
        rows: list[Any] = [sample.row for sample in samples]
        bodies = [sample.body for sample in samples]
        name = shard_name(self._writer.next_shard_number(), rows)
        # Ray fetches a reference for a task only where it is an argument by itself.
        task = _store_shard_task.remote(self._writer.lease.file, name, rows, *bodies)
        self._writes[task] = _Write(samples, attempt)

    def _salvage(self, write: _Write, *, reason: str) -> None:
        """Write again what is left after the writing worker has died, or a node that held some of the bodies."""
        usable_nodes = set()
        if write.attempt < _WRITE_ATTEMPTS:
            usable_nodes = {node.id for node in live_nodes()}
        surviving = [sample for sample in write.samples if sample.node in usable_nodes]
        lost = [sample for sample in write.samples if sample.node not in usable_nodes]
        self._start_write(surviving, attempt=write.attempt + 1)
        for sample in lost:
            sample.on_loss(reason)
