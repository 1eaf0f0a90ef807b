"""Samples that an avshards made which cropped faces or read sound otherwise than this one."""

import pyarrow as pa
import pyarrow.compute as pc

from ...core.text import counted, examples
from ...manifests.processing_versions import count_versions, describe_mixture
from ...manifests.sources import Scan
from ..processing_version import PROCESSING_VERSION
from ..shards.records import Row


def outdated_samples(manifest: pa.Table, scan: Scan) -> tuple[pa.Table, pa.Table]:
    """The rows of outdated samples: those that can be made again, and those whose video has gone."""
    outdated = manifest.select(["key", "path", "processing_version"])
    outdated = outdated.filter(pc.field("processing_version") < PROCESSING_VERSION)
    present = scan.manifest.select(["key", "status"]).filter(pc.field("status") != "missing")
    has_video = pc.field("key").isin(present["key"].combine_chunks())
    return outdated.filter(has_video), outdated.filter(~has_video)


def would_mix(manifest: pa.Table) -> bool:
    """Whether a sample made now would be of another kind than one that is stored."""
    return bool(count_versions(manifest).keys() - {PROCESSING_VERSION})


def version_notes(manifest: pa.Table, scan: Scan, failures: list[Row]) -> list[str]:
    """What a user should know of the kinds of sample. `failures` are the attempts to replace one that did not."""
    notes = []
    if mixture := describe_mixture(manifest):
        notes.append(mixture)
    if max(count_versions(manifest), default=0) > PROCESSING_VERSION:
        notes.append("A newer avshards made some of the samples; upgrade, then add --retry outdated.")

    renewable, without_video = outdated_samples(manifest, scan)
    if failures:
        first = failures[0]
        (path,) = renewable.filter(pc.field("key") == first["key"])["path"].to_pylist() or [first["key"]]
        notes.append(
            f"Kept {counted(len(failures), 'outdated sample')} that could not be made again, such as {path!r}: "
            f"{first['error']}."
        )
    if untried := max(0, len(renewable) - len(failures)):
        notes.append(f"Add --retry outdated to make {counted(untried, 'sample')} of an earlier avshards again.")
    if len(without_video):
        paths = examples(without_video["path"].to_pylist())
        notes.append(f"Kept {counted(len(without_video), 'outdated sample')} whose videos have gone: {paths}.")
    if failures or len(without_video):
        notes.append(f'`--where "processing_version = {PROCESSING_VERSION}"` trains and evaluates without those kept.')
    return notes
