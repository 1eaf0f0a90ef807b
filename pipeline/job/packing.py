"""Gathering finished samples into shards. The driver holds references; workers move the bytes."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import ray
from ray.exceptions import OutOfDiskError, RayError, RayTaskError

from ...core.errors import AvshardsError
from ..shards.records import Row, shard_name
from .manifest_writer import Ledger
from .nodes import describe, live_nodes
from .tasks import cannot_write, store_shard

# A shard also closes by age, so that a kill loses about a quarter of a short run and five minutes of a long one.
_SHORTEST_AGE_S, _LONGEST_AGE_S, _AGE_OVER_RUN = 5, 300, 0.25
# Each is an argument of the writer's task.
_MOST_SAMPLES = 2000
_WRITE_ATTEMPTS = 3

_store = ray.remote(num_cpus=1, max_retries=0)(store_shard)


@dataclass(frozen=True)
class Finished:
    row: Row
    body: ray.ObjectRef
    node: str | None  # holds the body
    redo: Callable[[str], None]  # called with the reason if the body is lost


class Packer:
    def __init__(self, ledger: Ledger, *, shard_bytes: float) -> None:
        self._ledger, self._shard_bytes = ledger, shard_bytes
        self._open: list[Finished] = []
        self._open_bytes = 0
        self._started = self._opened = time.monotonic()
        self.writing: dict[ray.ObjectRef, tuple[list[Finished], int]] = {}

    def add(self, sample: Finished) -> None:
        if not self._open:
            self._opened = time.monotonic()
        self._open.append(sample)
        self._open_bytes += sample.row["sample_bytes"]
        if self._open_bytes >= self._shard_bytes or len(self._open) >= _MOST_SAMPLES:
            self.close()

    def close_if_old(self) -> None:
        now = time.monotonic()
        if now - self._opened >= min(_LONGEST_AGE_S, max(_SHORTEST_AGE_S, (now - self._started) * _AGE_OVER_RUN)):
            self.close()

    def close(self) -> None:
        samples, self._open, self._open_bytes = self._open, [], 0
        self._write(samples, attempt=1)

    def collect(self, writer: ray.ObjectRef) -> None:
        """Take in the result of a writer that has ended."""
        samples, attempt = self.writing.pop(writer)
        try:
            self._ledger.add(ray.get(writer))
        except RayError as error:
            cause = error.cause if isinstance(error, RayTaskError) else error
            if isinstance(cause, OSError | OutOfDiskError):
                raise cannot_write(self._ledger.cache, describe(error)) from error
            # The writer died, or a node that held some of the bodies.
            alive = {node["NodeID"] for node in live_nodes()} if attempt < _WRITE_ATTEMPTS else set()
            self._write([sample for sample in samples if sample.node in alive], attempt=attempt + 1)
            for sample in samples:
                if sample.node not in alive:
                    sample.redo(describe(error))

    def finish(self, *, within_s: float) -> None:
        """Write what is open and wait for all writers. One that fails or is late costs only its own shard."""
        self.close()
        deadline = time.monotonic() + within_s
        while self.writing and (left_s := deadline - time.monotonic()) > 0:
            ended, _ = ray.wait(list(self.writing), timeout=left_s)
            for writer in ended:
                with suppress(AvshardsError):
                    self.collect(writer)
        for writer in self.writing:
            ray.cancel(writer, force=True)

    def _write(self, samples: list[Finished], *, attempt: int) -> None:
        if samples:
            rows = [sample.row for sample in samples]
            name = shard_name(self._ledger.next_shard_number(), rows)
            writer = _store.remote(self._ledger.lease.file, name, rows, *(sample.body for sample in samples))
            self.writing[writer] = samples, attempt
