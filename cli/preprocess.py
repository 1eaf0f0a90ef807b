"""`avshards preprocess`."""

import functools
import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from ..manifests.datasets.settings import ScanSettings
from ..manifests.settings import Given
from ..pipeline.job.settings import JobSettings
from ..pipeline.settings import PreprocessSettings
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
    from ..pipeline.job.endings import interruptible, run_watched

    try:
        with interruptible():
            from ..pipeline.job import build, cluster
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
            summary = run_watched(job) if cluster.will_join_cluster(job_settings.address) else job()
            print_summary(summary)
            if summary.count("ok"):
                print_audit_summary(cache)
    except KeyboardInterrupt:
        typer.echo("Interrupted; run the same command again to go on.", err=True)
        raise typer.Exit(130) from None
    print(f"Next: {_next_step(summary, shlex.quote(cache))}")
    if summary.unfinished:
        raise typer.Exit(2)
    raise typer.Exit(1 if summary.failures or summary.not_renewed else 0)


def print_summary(summary: "Summary") -> None:
    from ..manifests.audit.findings import counted
    from .terminal import format_bytes, print_table

    if summary.processed:
        videos, workers = counted(summary.processed, "video"), counted(summary.workers, "worker")
        print(f"Processed {videos} in {summary.processing_s:,.1f} s on {workers}.")
    elif not summary.unfinished:
        print("There was nothing to process.")
    pending = summary.count("pending")
    print(
        f"{summary.count('ok'):,} of {len(summary.manifest):,} videos are done: {format_bytes(summary.stored_bytes)} "
        f"in {counted(summary.shards, 'shard')}." + (f" Pending: {pending:,}." if pending else "")
    )
    if failures := summary.failures:
        print_table(["failed", "videos", "example", "cause"], [(f.status, f.count, f.path, f.error) for f in failures])
    if whole := summary.projection:
        here = "" if whole.hours is None else f" ({_rounded(whole.hours)} hours with these workers)"
        print(
            f"Projected for all {whole.videos:,} videos: {_rounded(whole.core_hours)} core-hours{here} "
            f"and {format_bytes(whole.stored_bytes)}."
        )
    for note in summary.notes:
        print(note)


def _rounded(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 10 else f"{hours:.2g}"


def _next_step(summary: "Summary", cache: str) -> str:
    if summary.unfinished:
        return f"run the same command again, for the {summary.unfinished:,} videos that storage or the cluster held up."
    if summary.projection:
        return "run it again without --limit to process the rest."
    if not summary.count("ok"):
        return f"""avshards query {cache} "SELECT path, status, error FROM manifest\""""
    manifest = summary.manifest
    if any(manifest[column].null_count == len(manifest) for column in ("split", "label")):
        return f"avshards audit {cache}. Training needs a source that gives labels and identities, such as a list."
    return f"avshards train {cache} --out run"
