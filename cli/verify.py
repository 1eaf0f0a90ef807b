"""`avshards verify`: every stored byte, checked against the manifest."""

import typer

from .exit_status import ExitStatus
from .options import CacheArgument


def verify(cache: CacheArgument) -> None:
    """Check every shard, and mark damaged videos so that `preprocess` rebuilds just those. Exits with 1 on damage."""
    from ..core.text import counted
    from ..pipeline.shards import verification
    from .terminal import format_bytes, print_table

    found = verification.verify(cache, progress=True)
    samples = counted(found.samples, "sample")
    shards = counted(found.shards, "shard")
    print(f"Checked {samples} in {shards} ({format_bytes(found.stored_bytes)}).")
    if found.pending:
        print(f"Pending, with no sample to check: {counted(found.pending, 'video')}.")
    if found.outdated:
        print(
            f"Samples or labels differ from the manifest in {counted(len(found.outdated), 'tar')}, such as "
            f"{found.outdated[0]}. `avshards preprocess` brings its own up to date."
        )
    if found.damage:
        print_table(["video", "shard", "problem"], [(item.path, item.shard, item.problem) for item in found.damage])
        marked = verification.mark_for_rebuilding(cache, found.damage)
        if marked:
            print(f"Damaged, and now pending: {counted(marked, 'video')}. `avshards preprocess` rebuilds no others.")
        absent = len(found.damage) - marked
        if absent:
            print(
                f"Missing or cut off: {counted(absent, 'sample')}. Restore the shards or let their copy finish; "
                "otherwise `avshards preprocess` rebuilds just those."
            )
    if found.damage or found.outdated:
        raise typer.Exit(ExitStatus.FINDINGS)
    print("All are intact.")
