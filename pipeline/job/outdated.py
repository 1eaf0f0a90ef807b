"""Outdated samples: those made by an earlier avshards, which cropped faces or read sound otherwise than this one."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ...core.text import counted, examples
from ...manifests.processing_versions import count_versions, describe_mixture
from ...manifests.results import has_video_in
from ...manifests.sources import Scan
from ..processing_version import PROCESSING_VERSION
from .manifest_writer import FailedReplacement


@dataclass(frozen=True)
class OutdatedSamples:
    """The keys and paths of a cache's outdated samples."""

    renewable: pa.Table  # the source has their videos, so they can be made again
    without_video: pa.Table


def outdated_samples(manifest: pa.Table, scan: Scan) -> OutdatedSamples:
    """Find the samples of earlier processing versions."""
    rows = manifest.select(["key", "path", "processing_version"])
    outdated = rows.filter(pc.field("processing_version") < PROCESSING_VERSION)
    has_video = has_video_in(scan.manifest)
    return OutdatedSamples(renewable=outdated.filter(has_video), without_video=outdated.filter(~has_video))


def would_mix(manifest: pa.Table) -> bool:
    """Whether a sample made now would be of another processing version than one that is stored."""
    return any(version != PROCESSING_VERSION for version in count_versions(manifest))


def version_notes(manifest: pa.Table, scan: Scan, failures: list[FailedReplacement]) -> list[str]:
    """What a user should know of the samples' versions. `failures` are this run's failed attempts to renew one."""
    notes = []
    mixture = describe_mixture(manifest)
    if mixture:
        notes.append(mixture)
    if any(version > PROCESSING_VERSION for version in count_versions(manifest)):
        notes.append("A newer avshards made some of the samples; upgrade, then add --retry outdated.")

    outdated = outdated_samples(manifest, scan)
    if failures:
        notes.append(_failure_note(failures, outdated.renewable))
    num_untried = len(outdated.renewable) - len(failures)
    if num_untried > 0:
        notes.append(f"Add --retry outdated to make {counted(num_untried, 'sample')} of an earlier avshards again.")
    gone_paths = outdated.without_video["path"].to_pylist()
    if gone_paths:
        kept = counted(len(gone_paths), "outdated sample")
        notes.append(f"Kept {kept} whose videos have gone: {examples(gone_paths)}.")
    if failures or gone_paths:
        notes.append(f'`--where "processing_version = {PROCESSING_VERSION}"` trains and evaluates without those kept.')
    return notes


def _failure_note(failures: list[FailedReplacement], renewable: pa.Table) -> str:
    example = failures[0]
    paths = renewable.filter(pc.field("key") == example.key)["path"].to_pylist()
    name = paths[0] if paths else example.key
    kept = counted(len(failures), "outdated sample")
    return f"Kept {kept} that could not be made again, such as {name!r}: {example.error}."
