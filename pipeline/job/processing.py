"""The step of a build that needs Ray: start or join it, check the nodes, and hand the videos to `dispatch.py`."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ...core.errors import AvshardsError
from ...manifests.results import SOURCE_COLUMNS
from ...manifests.rows import ManifestRow
from ..cluster.connection import ray_session
from ..shards.shard import LABEL_COLUMNS
from .manifest_writer import ManifestWriter
from .planning import BuildPlan
from .progress import JobProgress

# Takes and returns what `pipeline.video.process_video` does.
ProcessFunction = Callable[..., Any]

# What travels with a video into its shard's record, from which a lost manifest is rebuilt.
_TRAVELLING_COLUMNS = ("key", "dataset", "official_split", *LABEL_COLUMNS, *SOURCE_COLUMNS)
# Rows become dictionaries this many at a time, so that the driver's memory does not grow with the dataset.
_ROWS_AT_A_TIME = 1024


@dataclass(frozen=True)
class Throughput:
    """What processing took."""

    workers: int
    seconds: float  # from Ray being ready to the last shard being written


def process_videos(plan: BuildPlan, writer: ManifestWriter, process: ProcessFunction | None) -> Throughput:
    """Process the plan's videos, of which there is at least one, and save the manifest however that ends."""
    job = plan.request.job
    with ray_session(job.address, workers=job.workers):
        # These import Ray, which `ray_session` must be the first to do.
        from .dispatch import Dispatcher
        from .nodes import check_nodes
        from .tasks import Work

        started = time.monotonic()
        work = Work(root=plan.scan.root, settings=plan.settings, device=job.device, process=process)
        first_video = work.root / plan.videos["path"][0].as_py()
        check_nodes(writer.lease.file, first_video, job)

        # Videos that failed before are expected to fail again, which is no reason to give up.
        give_up_after = 0 if job.retry else job.give_up_after
        progress = JobProgress(len(plan.videos), give_up_after=give_up_after, shown=plan.request.show_progress)
        dispatcher = Dispatcher(_rows_of(plan.videos), work, writer, job, progress)
        try:
            with progress:
                dispatcher.run()
        except BaseException:
            with suppress(OSError, AvshardsError):  # without this save, the next run finds the shards by their records
                writer.save_once()
            raise
        seconds = time.monotonic() - started
        writer.save()
    return Throughput(workers=dispatcher.workers, seconds=seconds)


def _rows_of(videos: pa.Table) -> Iterator[ManifestRow]:
    for batch in videos.select(list(_TRAVELLING_COLUMNS)).to_batches(_ROWS_AT_A_TIME):
        yield from batch.to_pylist()
