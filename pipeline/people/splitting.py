"""Giving a stored cache a new split. It is here, not in `manifests`, since unnamed people are grouped by face first."""

from dataclasses import replace

import pyarrow as pa

from ...core.arrays import has_values
from ...core.errors import AvshardsError
from ...core.storage import Location, Place
from ...manifests.splits.assign import SplitResult, begin_split, extend_split
from ...manifests.splits.import_export import with_listed_split
from ...manifests.splits.record import split_fingerprint
from ...manifests.splits.settings import SplitSettings
from ...manifests.store import cache_lock, read_manifest, read_record, write_manifest
from .grouping import group_by_face


def split_cache(
    cache: Place,
    settings: SplitSettings | None = None,
    *,
    face_weights: str | None = None,
    face_similarity: float | None = None,
    progress: bool = False,
) -> SplitResult:
    """Compute a new split and store it in place of the old one. No shard is touched.

    Args:
        cache: A folder or an `s3://` prefix.
        settings: How to split.
        face_weights: The face network's weights file, for videos that name nobody.
        face_similarity: The cosine similarity at which faces are of one person. The cache remembers it.
        progress: Whether to show a bar while faces are embedded.

    Returns:
        The stored manifest, with notes for the user.

    Raises:
        AvshardsError: If no video gets a split, or the weights cannot be had although they were named or the old split
            was by face. The stored split then stands.
    """
    location = _existing_cache(cache)
    with cache_lock(location):
        stored = read_manifest(location)
        # A split by face is not given up for an unchecked one.
        was_split_by_face = has_values(stored["face_group"])
        grouped, face_notes = group_by_face(
            location,
            begin_split(stored, settings),
            weights=face_weights,
            similarity=face_similarity,
            required=bool(face_weights) or was_split_by_face,
            progress=progress,
        )
        return _store(location, stored, extend_split(grouped), face_notes)


def import_split(
    cache: Place, *lists: Place, carve_val: bool = False, face_weights: str | None = None, progress: bool = False
) -> SplitResult:
    """Store the split that some lists give, in place of the old one. No shard is touched.

    Args:
        cache: A folder or an `s3://` prefix.
        lists: The files that name each video's split, as `with_listed_split` reads them.
        carve_val: Whether to take a validation set out of the listed training set.
        face_weights: The face network's weights file, for videos that name nobody and still need a split.
        progress: Whether to show a bar while faces are embedded.

    Returns:
        The stored manifest, with notes for the user.

    Raises:
        AvshardsError: If a list cannot be read, no video gets a split, or `face_weights` is needed and cannot be read.
            The stored split then stands.
    """
    location = _existing_cache(cache)
    with cache_lock(location):
        stored = read_manifest(location)
        listed = with_listed_split(stored, lists, carve_val=carve_val)
        grouped, face_notes = group_by_face(
            location, listed.manifest, weights=face_weights, required=bool(face_weights), progress=progress
        )
        result = _store(location, stored, extend_split(grouped), listed.notes + face_notes)
    return replace(result, complete=result.complete and listed.complete)


def _existing_cache(cache: Place) -> Location:
    """Raise unless there is a cache here. Taking the lock first would create a mistyped folder."""
    location = Location.of(cache)
    read_record(location)
    return location


def _store(cache: Location, before: pa.Table, result: SplitResult, earlier_notes: list[str]) -> SplitResult:
    """Write the new manifest, unless it has no split at all. Returns `result` with every note for the user."""
    had_split = has_values(before["split"])
    if not has_values(result.manifest["split"]):
        message = " ".join(earlier_notes or result.notes)
        if had_split:
            message += " The stored split stands."
        raise AvshardsError(message.strip())

    write_manifest(cache, result.manifest)
    notes = earlier_notes + result.notes
    if had_split:
        old = split_fingerprint(before)
        if old != split_fingerprint(result.manifest):
            notes.append(
                f"This replaces the split {old}: a model trained on that one may have seen this one's test set."
            )
    return replace(result, notes=notes)
