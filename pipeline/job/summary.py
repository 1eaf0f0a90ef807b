"""What a build reports."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ...manifests.schema import Status

_SECONDS_PER_HOUR = 3600


@dataclass(frozen=True)
class Failure:
    """The videos that have failed with one status."""

    status: str
    count: int
    path: str  # of one such video
    error: str | None


@dataclass(frozen=True)
class Projection:
    """What all the videos that are present will take, judging by those processed so far."""

    videos: int
    core_hours: float
    hours: float | None  # with this run's workers; None if it started none
    stored_bytes: float


@dataclass(frozen=True)
class Summary:
    """What one run did, and what the cache holds after it. The methods and properties are about the whole cache.

    Attributes:
        manifest: The cache's, as saved.
        processed: The videos that this run finished, whether they succeeded or failed.
        processing_s: The time from Ray being ready to the last shard being written.
        workers: How many videos this run could process at once; 0 if it had none to process.
        unfinished: The videos that this run was to process, and that are still pending.
        notes: What else the user should know, in whole sentences.
        not_renewed: The samples that this run was to replace, and that were kept.
    """

    manifest: pa.Table
    processed: int
    processing_s: float
    workers: int
    unfinished: int
    notes: list[str]
    not_renewed: int = 0

    def count(self, status: str) -> int:
        """How many videos have this status, such as `ok`."""
        return len(self.manifest.select(["status"]).filter(pc.field("status") == status))

    @property
    def stored_bytes(self) -> int:
        """The size of all samples."""
        return pc.sum(self.manifest["sample_bytes"]).as_py() or 0

    @property
    def shards(self) -> int:
        """How many shards hold them."""
        return pc.count_distinct(self.manifest["shard"]).as_py()

    @property
    def failures(self) -> list[Failure]:
        """The failed videos by status, the commonest first. Pending videos count where something held them up."""
        is_done = pc.field("status") == Status.OK
        is_untried = (pc.field("status") == Status.PENDING) & pc.field("error").is_null()
        failed = self.manifest.select(["status", "path", "error"]).filter(~is_done & ~is_untried)
        by_status = failed.group_by("status", use_threads=False)  # with threads, no row is the first
        groups = by_status.aggregate([("path", "count"), ("path", "first"), ("error", "first")])
        failures = [
            Failure(status=row["status"], count=row["path_count"], path=row["path_first"], error=row["error_first"])
            for row in groups.to_pylist()
        ]
        return sorted(failures, key=lambda failure: failure.count, reverse=True)

    @property
    def projection(self) -> Projection | None:
        """What the whole source will take; None unless some of its videos are done and some are pending."""
        videos = len(self.manifest) - self.count(Status.MISSING)
        done = videos - self.count(Status.PENDING)
        if done == 0 or done == videos:
            return None
        seconds_per_video = pc.mean(self.manifest["processing_s"]).as_py() or 0
        core_hours = seconds_per_video * videos / _SECONDS_PER_HOUR
        hours = core_hours / self.workers if self.workers else None
        return Projection(videos, core_hours, hours, stored_bytes=self.stored_bytes * videos / done)
