"""`avshards preprocess`: videos to shards."""

import functools
import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.settings import Given
from ..manifests.datasets.settings import ScanSettings
from ..pipeline.job.settings import JobSettings
from ..pipeline.settings import PreprocessSettings
from .exit_status import ExitStatus
from .options import CacheArgument, with_settings

if TYPE_CHECKING:
    from ..pipeline.job.summary import Summary


@with_settings
def preprocess(
    source: Annotated[
        str, typer.Argument(help="A dataset as released, a CSV or Parquet list, or a folder of videos; local or s3://.")
    ],
    cache: CacheArgument,
    job_settings: JobSettings,
    settings: Given[PreprocessSettings],
    scan_settings: Given[ScanSettings],
) -> None:
    """Turn videos into shards and a manifest with split labels. Running it again resumes.

    A cache remembers the settings that decide what it stores and how its source is read.

    Exits with 0 when all is done, 1 when it is done but some videos failed, and 2 when it did not finish.
    """
    from ..pipeline.cluster.endings import interruptible, run_watched

    try:
        with interruptible():
            from ..manifests.schema import Status
            from ..pipeline.cluster import connection
            from ..pipeline.job import build
            from .audit import print_audit_summary

            job = functools.partial(
                build.preprocess,
                source,
                cache,
                settings=settings,
                scan_settings=scan_settings,
                job_settings=job_settings,
                progress=True,
            )
            joins_cluster = connection.will_join_cluster(job_settings.address)
            summary = run_watched(job) if joins_cluster else job()
            print_summary(summary)
            if summary.count(Status.OK):
                print_audit_summary(cache)
    except KeyboardInterrupt:
        typer.echo("Interrupted; run the same command again to go on.", err=True)
        raise typer.Exit(ExitStatus.INTERRUPTED) from None
    print(f"Next: {_next_step(summary, shlex.quote(cache))}")
    if summary.unfinished:
        raise typer.Exit(ExitStatus.NOT_DONE)
    if summary.failures or summary.not_renewed:
        raise typer.Exit(ExitStatus.FINDINGS)


def print_summary(summary: "Summary") -> None:
    """Print what this run did, what the cache now holds, the failures and the projection."""
    from ..core.text import counted
    from ..manifests.schema import Status
    from .terminal import format_bytes, print_table

    if summary.processed:
        videos = counted(summary.processed, "video")
        workers = counted(summary.workers, "worker")
        print(f"Processed {videos} in {summary.processing_s:,.1f} s on {workers}.")
    elif not summary.unfinished:
        print("There was nothing to process.")

    done = f"{summary.count(Status.OK):,} of {len(summary.manifest):,} videos are done"
    stored = f"{format_bytes(summary.stored_bytes)} in {counted(summary.shards, 'shard')}"
    pending = summary.count(Status.PENDING)
    still_pending = f" Pending: {pending:,}." if pending else ""
    print(f"{done}: {stored}.{still_pending}")

    if summary.failures:
        rows = [(failure.status, failure.count, failure.path, failure.error) for failure in summary.failures]
        print_table(["failed", "videos", "example", "cause"], rows)
    whole = summary.projection
    if whole:
        here = "" if whole.hours is None else f" ({_rounded_hours(whole.hours)} hours with these workers)"
        print(
            f"Projected for all {whole.videos:,} videos: {_rounded_hours(whole.core_hours)} core-hours{here} "
            f"and {format_bytes(whole.stored_bytes)}."
        )
    for note in summary.notes:
        print(note)


def _rounded_hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 10 else f"{hours:.2g}"


def _next_step(summary: "Summary", cache: str) -> str:
    """What the user most likely does next. `cache` is quoted for a shell."""
    from ..core.arrays import has_values
    from ..manifests.schema import Status

    if summary.unfinished:
        return f"run the same command again, for the {summary.unfinished:,} videos that storage or the cluster held up."
    if summary.projection:
        return "run it again without --limit to process the rest."
    if not summary.count(Status.OK):
        return f"""avshards query {cache} "SELECT path, status, error FROM manifest\""""
    manifest = summary.manifest
    if not has_values(manifest["split"]) or not has_values(manifest["label"]):
        return f"avshards audit {cache}. Training needs a source that gives labels and identities, such as a list."
    return f"avshards train {cache} --out run"
