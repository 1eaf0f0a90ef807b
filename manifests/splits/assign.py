"""Computing a split, and extending one without moving anybody.

A new split is the extension of an empty one, so both take the same path: `extend_split` decides whether the dataset's
own split may be followed, and `assign_videos` gives each video its split.
"""

from dataclasses import dataclass, replace

import pyarrow as pa

from ...core.arrays import has_values
from ...core.errors import AvshardsError
from ..schema import with_columns
from .assign_videos import assign_videos
from .describe import awaiting_split, describe_split
from .leaks import Leak, find_leaks
from .record import SplitRecord, split_record, with_record
from .settings import SplitSettings


@dataclass(frozen=True)
class SplitResult:
    """A manifest with its split, and what a user should know about that split."""

    manifest: pa.Table
    notes: list[str]  # what was left out, what leaks and what could not be checked
    complete: bool = True  # no usable video is left without a split, and no listed one is unknown


def compute_split(manifest: pa.Table, settings: SplitSettings | None = None) -> SplitResult:
    """Compute a new split, from the manifest's content, its face groups and the seed alone.

    Args:
        manifest: The videos, in any order. Any split that they have is ignored.
        settings: The policy, seed and shares; by default a strict split of 60/10/30.

    Returns:
        The manifest with the columns `split` and `unused_reason` filled, and notes on the split. Nothing is stored.

    Raises:
        AvshardsError: The policy is `official`, and the videos have no official split.
    """
    blank = begin_split(manifest, settings)
    return extend_split(with_columns(blank, face_group=manifest["face_group"]))


def begin_split(manifest: pa.Table, settings: SplitSettings | None = None) -> pa.Table:
    """Clear a manifest's split and face groups, and record the settings by which `extend_split` makes the new one.

    Between the two calls, a caller can group the videos by face. The arguments and errors are `compute_split`'s.
    """
    settings = settings or SplitSettings()
    if settings.policy == "official" and not has_values(manifest["official_split"]):
        raise AvshardsError("These videos have no official split; use --policy strict, or --import a list.")
    # Under the other policies, asking for shares sets the dataset's own split aside.
    follows_official = settings.policy == "official" or settings.shares is None
    record = SplitRecord(settings.policy, settings.seed, settings.shares, official=follows_official)
    nulls = pa.nulls(len(manifest), pa.string())
    blank = with_columns(manifest, split=nulls, unused_reason=nulls, face_group=nulls)
    return with_record(blank, record)


def extend_split(manifest: pa.Table) -> SplitResult:
    """Give a split to the videos that have none yet, by the recorded policy or else the default.

    No video goes from one split to another. Under `strict`, one that new knowledge shows to leak becomes unused.

    Args:
        manifest: The videos, of which any number may have a split already.

    Returns:
        The manifest with its split and the record of how it was made, and notes on the whole split.
    """
    record = split_record(manifest) or SplitRecord()
    notes = []
    is_new_split = not has_values(manifest["split"])
    if is_new_split and record.official:
        leaks = _forbidden_official_leaks(manifest, record)
        if leaks:
            record = replace(record, official=False)
            notes.append(
                f"The dataset's own split leaks, so it is set aside. {leaks[0].message} "
                "`avshards split CACHE --policy official` uses it all the same."
            )
    if len(manifest):
        manifest = assign_videos(manifest, record)
    manifest = with_record(manifest, record)
    notes += describe_split(manifest)
    return SplitResult(manifest, notes, complete=awaiting_split(manifest) == 0)


def _forbidden_official_leaks(manifest: pa.Table, record: SplitRecord) -> list[Leak]:
    """The leaks of the dataset's own split that the policy does not allow, worst first."""
    if record.policy not in ("strict", "paper") or not has_values(manifest["official_split"]):
        return []
    leaks = find_leaks(with_columns(manifest, split=manifest["official_split"]))
    if record.policy == "paper":
        return [leak for leak in leaks if leak.kind == "on_screen"]
    return leaks
