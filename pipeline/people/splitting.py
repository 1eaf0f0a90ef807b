"""Giving a stored cache a new split. It is here, not in `manifests`, since unnamed people are grouped by face."""

from dataclasses import replace

import pyarrow as pa

from ...core.errors import AvshardsError
from ...core.storage import Location, Place
from ...manifests.splits.assign import SplitResult, begin_split, extend_split
from ...manifests.splits.import_export import with_listed_split
from ...manifests.splits.record import split_fingerprint
from ...manifests.splits.settings import SplitSettings
from ...manifests.store import cache_lock, read_manifest, read_record, write_manifest
from . import group_by_face


def split_cache(
    cache: Place,
    settings: SplitSettings | None = None,
    *,
    face_weights: str | None = None,
    face_similarity: float | None = None,
    progress: bool = False,
) -> SplitResult:
    """Compute a new split and store it in place of the old one."""
    location = Location.of(cache)
    read_record(location)
    with cache_lock(location):
        stored = read_manifest(location)
        # A split by face is not given up for an unchecked one.
        required = bool(face_weights) or stored["face_group"].null_count < len(stored)
        manifest, notes = group_by_face(
            location,
            begin_split(stored, settings),
            weights=face_weights,
            similarity=face_similarity,
            required=required,
            progress=progress,
        )
        return _store(location, stored, extend_split(manifest), notes)


def import_split(
    cache: Place, *lists: Place, carve_val: bool = False, face_weights: str | None = None, progress: bool = False
) -> SplitResult:
    """Store the split that `lists` give, as `with_listed_split` reads them, in place of the old one."""
    location = Location.of(cache)
    read_record(location)
    with cache_lock(location):
        stored = read_manifest(location)
        listed = with_listed_split(stored, lists, carve_val=carve_val)
        manifest, notes = group_by_face(
            location, listed.manifest, weights=face_weights, required=bool(face_weights), progress=progress
        )
        result = _store(location, stored, extend_split(manifest), listed.notes + notes)
    return replace(result, complete=result.complete and listed.complete)


def _store(cache: Location, before: pa.Table, result: SplitResult, notes: list[str]) -> SplitResult:
    had, has = (table["split"].null_count < len(table) for table in (before, result.manifest))
    if not has:
        raise AvshardsError(" ".join([*(notes or result.notes), "The stored split stands." if had else ""]).strip())
    write_manifest(cache, result.manifest)
    notes = notes + result.notes
    if had and (old := split_fingerprint(before)) != split_fingerprint(result.manifest):
        notes.append(f"This replaces the split {old}: a model trained on that one may have seen this one's test set.")
    return replace(result, notes=notes)
