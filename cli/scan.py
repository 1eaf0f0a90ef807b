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

    from ..manifests import scanning
    from ..manifests.protocols import manipulations
    from .terminal import print_table

    result = scanning.scan(source, cache, settings)
    manifest, notes = result.manifest, result.notes
    if result.settings.derive_audio_labels:
        from ..pipeline.people.audio_labels import label_audio

        manifest, audio_notes = label_audio(cache)
        notes += audio_notes

    kinds, status = manipulations(manifest), manifest["status"].to_pylist()
    missing = Counter(kind for kind, state in zip(kinds, status, strict=True) if state == "missing")
    print(f"Scanned {len(manifest):,} videos ({result.dataset}) into {cache}.\n")
    rows = [(kind or "unlabelled", count, missing[kind]) for kind, count in Counter(kinds).items()]
    print_table(["kind", "videos", "missing"], sorted(rows))
    if missing:
        example = result.root / manifest["path"][status.index("missing")].as_py()
        notes.append(f"{missing.total():,} videos are missing, such as {example.uri!r}.")
    print("", *notes, sep="\n")
    source, cache = shlex.quote(source), shlex.quote(cache)
    following = "audit" if manifest["split"].null_count < len(manifest) else "split"
    print(f"Next: `avshards {following} {cache}`, or `avshards preprocess {source} {cache}`.")
