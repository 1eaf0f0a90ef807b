"""`avshards export`: one series of tars for each split."""

from typing import Annotated

import typer

from .exit_status import ExitStatus
from .options import CacheArgument, with_settings


@with_settings
def export(
    cache: CacheArgument,
    out: Annotated[str, typer.Argument(help="An empty or new folder, or s3://bucket/prefix.")],
    protocol: Annotated[str, typer.Option(help="One of those that `avshards protocols` lists.")] = "standard",
    split: Annotated[list[str] | None, typer.Option(help="Only this split; may be repeated.")] = None,
    where: Annotated[str | None, typer.Option(help="Only the videos that meet this SQL condition.")] = None,
    shard_megabytes: Annotated[float, typer.Option(help="The size of a tar.")] = 256,
) -> None:
    """Write one series of WebDataset tars per split, by copying bytes. Exits with 1 if videos are still pending."""
    from ..pipeline.shards import exporting
    from .terminal import format_bytes, print_table

    done = exporting.export(
        cache, out, protocol=protocol, splits=split, where=where, shard_megabytes=shard_megabytes, progress=True
    )
    rows = [(series.split, series.videos, format_bytes(series.stored_bytes), series.pattern) for series in done.series]
    print_table(["split", "videos", "size", "tars"], rows)
    for note in done.notes:
        print(note)
    if done.pending:
        raise typer.Exit(ExitStatus.FINDINGS)
