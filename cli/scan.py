"""`avshards scan`: the manifest alone."""

import shlex
from typing import Annotated

import typer

from ..core.settings import Given
from ..manifests.datasets.settings import ScanSettings
from .options import CacheArgument, with_settings


@with_settings
def scan(
    source: Annotated[str, typer.Argument(help="A dataset as released, a CSV or Parquet list, or a folder of videos.")],
    cache: CacheArgument,
    settings: Given[ScanSettings],
) -> None:
    """Write the manifest from metadata alone; the videos need not be present."""
    from collections import Counter

    from ..core.arrays import has_values
    from ..manifests import scanning
    from ..manifests.protocols import manipulations
    from ..manifests.schema import Status
    from .terminal import print_table

    result = scanning.scan(source, cache, settings)
    manifest = result.manifest
    notes = result.notes
    if result.settings.derive_audio_labels:
        from ..pipeline.people.audio_labels import label_audio

        manifest, audio_notes = label_audio(cache)
        notes = notes + audio_notes

    kinds = manipulations(manifest)
    statuses = manifest["status"].to_pylist()
    missing = Counter(kind for kind, status in zip(kinds, statuses, strict=True) if status == Status.MISSING)
    print(f"Scanned {len(manifest):,} videos ({result.dataset}) into {cache}.\n")
    rows = [(kind or "unlabelled", count, missing[kind]) for kind, count in Counter(kinds).items()]
    print_table(["kind", "videos", "missing"], sorted(rows))
    if missing:
        first_missing = statuses.index(Status.MISSING)
        example = result.root / manifest["path"][first_missing].as_py()
        notes.append(f"{missing.total():,} videos are missing, such as {example.uri!r}.")
    print("", *notes, sep="\n")

    source = shlex.quote(source)
    cache = shlex.quote(cache)
    has_split = has_values(manifest["split"])
    following = "audit" if has_split else "split"
    print(f"Next: `avshards {following} {cache}`, or `avshards preprocess {source} {cache}`.")
