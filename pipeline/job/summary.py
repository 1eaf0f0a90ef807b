"""What a build reports."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class Failure:
    status: str
    count: int
    path: str  # of one such video
    error: str | None


@dataclass(frozen=True)
class Projection:
    """For all videos that are present, from those processed so far."""

    videos: int
    core_hours: float
    hours: float | None  # with this run's workers; None if it started none
    stored_bytes: float


@dataclass(frozen=True)
class Summary:
    """`processed`, `processing_s` and `workers` are about this run; the rest is about the whole cache."""

    manifest: pa.Table
    processed: int
    processing_s: float
    workers: int
    unfinished: int  # videos that this run was to process, and that are still pending
    notes: list[str]
    not_renewed: int = 0  # samples that this run was to replace, and that were kept

    def count(self, status: str) -> int:
        return self.manifest.select(["status"]).filter(pc.field("status") == status).num_rows

    @property
    def stored_bytes(self) -> int:
        return pc.sum(self.manifest["sample_bytes"]).as_py() or 0

    @property
    def shards(self) -> int:
        return pc.count_distinct(self.manifest["shard"]).as_py()

    @property
    def failures(self) -> list[Failure]:
        """By status, the commonest first. Pending videos count where storage kept them from being read."""
        rows = self.manifest.select(["status", "path", "error"])
        waiting = (pc.field("status") == "pending") & pc.field("error").is_null()
        groups = rows.filter((pc.field("status") != "ok") & ~waiting).group_by("status", use_threads=False)
        found = groups.aggregate([("path", "count"), ("path", "first"), ("error", "first")]).to_pylist()
        failures = [Failure(row["status"], row["path_count"], row["path_first"], row["error_first"]) for row in found]
        return sorted(failures, key=lambda failure: -failure.count)

    @property
    def projection(self) -> Projection | None:
        videos = len(self.manifest) - self.count("missing")
        done = videos - self.count("pending")
        if done in (0, videos):
            return None
        core_hours = (pc.mean(self.manifest["processing_s"]).as_py() or 0) * videos / 3600
        hours = core_hours / self.workers if self.workers else None
        return Projection(videos, core_hours, hours, self.stored_bytes * videos / done)
