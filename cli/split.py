"""`avshards split`: compute, import or export the split labels."""

from typing import Annotated

import typer

from ..core.errors import AvshardsError
from ..core.settings import Given
from ..manifests.splits.settings import SplitSettings
from .exit_status import ExitStatus
from .options import CacheArgument, with_settings

_IMPORT = "Take the split from a list: FILE with a split column or named like test.txt, or SPLIT=FILE; may be repeated."
_EXPORT = "Write the stored split to a CSV file, and change nothing."
_WEIGHTS = "A file of InceptionResnetV1's weights, for grouping unnamed people by face."
_SIMILARITY = "The cosine similarity from which two faces are one person; higher gives more groups.  [default: 0.5]"


@with_settings
def split(
    cache: CacheArgument,
    given: Given[SplitSettings],
    lists: Annotated[list[str] | None, typer.Option("--import", metavar="FILE", help=_IMPORT)] = None,
    carve_val: Annotated[bool, typer.Option("--carve-val", help="With --import: carve val from train.")] = False,
    export: Annotated[str | None, typer.Option(metavar="FILE", help=_EXPORT)] = None,
    face_weights: Annotated[str | None, typer.Option(metavar="FILE", help=_WEIGHTS)] = None,
    face_similarity: Annotated[float | None, typer.Option(help=_SIMILARITY)] = None,
) -> None:
    """Assign the split labels anew; no shard is touched.

    Exits with 1 when some videos are left without a split, or an imported list names unknown files.
    """
    from ..manifests.splits.describe import count_splits
    from ..manifests.splits.import_export import export_split
    from ..manifests.splits.record import split_fingerprint, split_policy
    from ..pipeline.people.splitting import import_split, split_cache
    from .terminal import print_table

    computing = bool(given.values) or face_similarity is not None
    if export and (computing or lists or carve_val or face_weights):
        raise AvshardsError("--export writes the stored split and takes no other option; split first, then export.")
    if lists and computing:
        raise AvshardsError("--import takes the split as listed; leave out the options that compute one.")
    if carve_val and not lists:
        raise AvshardsError("--carve-val goes with --import; a computed split has its val already.")
    if export:
        fingerprint = export_split(cache, export)
        print(f"Wrote the split {fingerprint} to {export}.")
        return
    if lists:
        result = import_split(cache, *lists, carve_val=carve_val, face_weights=face_weights, progress=True)
    else:
        result = split_cache(
            cache, given.settings, face_weights=face_weights, face_similarity=face_similarity, progress=True
        )
    print(f"Split {split_fingerprint(result.manifest)} ({split_policy(result.manifest)}):\n")
    print_table(["split", "videos", "real", "fake", "people"], count_splits(result.manifest))
    if result.notes:
        print("", *result.notes, sep="\n")
    if not result.complete:
        raise typer.Exit(ExitStatus.FINDINGS)
