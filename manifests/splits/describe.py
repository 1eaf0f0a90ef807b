"""What a user should know about a split: what it leaves out, what leaks, and what nobody could check."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import NONE, encode, equals, is_in, is_true
from ...core.matrices import tally
from ...core.text import counted
from ..protocols import manipulation_array
from ..schema import SPLITS, USABLE_STATUSES, Label, Status
from .leaks import describe_leaks
from .official import plan_split
from .people_matrix import (
    NUM_SPLITS,
    SPLIT_NAMES,
    TEST,
    TRAIN,
    VAL,
    footage_groups,
    in_a_split,
    lacks_donor,
    shown_in,
    split_codes,
)
from .record import SplitRecord, split_record
from .settings import parse_shares

# A face group with more than this share of the videos leaves too few to meet the shares with.
_DOMINANT_GROUP_SHARE = 0.5
# One with more than this share is reported too, if it also dwarfs the others: it has probably merged several people.
_LARGE_GROUP_SHARE = 0.2
# A group dwarfs the others if it has more than this many times the videos of the median group.
_LARGE_GROUP_FACTOR = 10
# How many missing methods a note names, so that it stays one line.
_MOST_METHODS_NAMED = 8


class SplitCount(NamedTuple):
    """One row of the table that `avshards split` prints."""

    split: str | None  # None for the videos without a split
    videos: int
    reals: int
    fakes: int
    people: int | None  # people or face groups on screen; None outside train, val and test, or where none is known


def describe_split(manifest: pa.Table) -> list[str]:
    """The notes on a manifest's split, one line each."""
    if not len(manifest):
        return []
    record = split_record(manifest) or SplitRecord()
    split_of_video = split_codes(manifest["split"])
    is_used = in_a_split(split_of_video)
    return [
        *_official_split_notes(manifest, record, split_of_video),
        *_unused_notes(manifest),
        *_unknown_people_notes(manifest, is_used),
        *_face_group_notes(manifest, is_used),
        *_gap_notes(manifest, record, split_of_video),
        *describe_leaks(manifest),
    ]


def awaiting_split(manifest: pa.Table) -> int:
    """How many videos have no split, of those that are usable or may become so."""
    statuses = manifest["status"].fill_null(Status.PENDING)
    is_awaiting = is_in(statuses, USABLE_STATUSES) & is_true(manifest["split"].is_null())
    return int(is_awaiting.sum())


def count_splits(manifest: pa.Table) -> list[SplitCount]:
    """Count the videos and people of train, val, test, unused and no split, leaving out any that has no video."""
    videos = pa.table({"label": manifest["label"], "shown": shown_in(manifest)})
    split_of_video = split_codes(manifest["split"])
    counts = []
    for code, name in [*SPLIT_NAMES.items(), (NONE, None)]:
        rows = videos.filter(split_of_video == code)
        if not len(rows):
            continue
        reals = int(equals(rows["label"], Label.REAL).sum())
        fakes = int(equals(rows["label"], Label.FAKE).sum())
        people = pc.count_distinct(rows["shown"]).as_py() if name in SPLITS else 0
        counts.append(SplitCount(name, len(rows), reals, fakes, people or None))
    return counts


def _official_split_notes(manifest: pa.Table, record: SplitRecord, split_of_video: np.ndarray) -> Iterator[str]:
    plan = plan_split(manifest, record)
    is_given = plan.given != NONE
    if is_given.any() or record.policy == "official":
        carved = [SPLIT_NAMES[split] for split in (VAL, TEST) if split in split_of_video and split not in plan.official]
        if carved:
            yield f"The dataset's own split is kept, with {' and '.join(carved)} carved out."
        else:
            yield "The dataset's own split is kept."

    differs = in_a_split(split_of_video) & is_given & (split_of_video != plan.given)
    if differs.any():
        yield (
            f"The dataset now lists {counted(differs.sum(), 'video')} under another split than the stored one, which "
            "stands; `avshards split CACHE` starts anew."
        )


def _unused_notes(manifest: pa.Table) -> Iterator[str]:
    videos_by_reason = Counter(manifest["unused_reason"].drop_null().to_pylist())
    for reason, count in sorted(videos_by_reason.items()):
        yield f"Unused: {counted(count, 'video')} ({reason})."


def _unknown_people_notes(manifest: pa.Table, is_used: np.ndarray) -> Iterator[str]:
    num_awaiting = awaiting_split(manifest)
    if num_awaiting:
        yield (
            f"No split for {counted(num_awaiting, 'video')}: nothing tells who is on screen. Name them in a list's "
            "`identity` column, or let `avshards preprocess` group them by face."
        )

    # A video that names nobody is still accounted for if another of the same footage does.
    footage_group = footage_groups(manifest)
    shows_somebody = is_true(shown_in(manifest).is_valid())
    is_accounted_for = np.isin(footage_group, footage_group[shows_somebody])
    num_unchecked = (is_used & ~is_accounted_for).sum()
    if num_unchecked:
        yield (
            f"Nobody is named in {counted(num_unchecked, 'video')}, so their split is not known to be "
            "identity-disjoint."
        )

    has_identity = is_true(manifest["identity"].is_valid())
    num_without_donor = (is_used & has_identity & lacks_donor(manifest)).sum()
    if num_without_donor:
        yield f"The donor is not named for {counted(num_without_donor, 'video')}, and may be in another split."


def _face_group_notes(manifest: pa.Table, is_used: np.ndarray) -> Iterator[str]:
    face_groups = manifest["face_group"].filter(is_used).drop_null()
    if not len(face_groups):
        return
    group_of_video, _ = encode(face_groups)
    group_sizes = np.bincount(group_of_video)
    yield (
        f"{counted(len(face_groups), 'video')} in {counted(len(group_sizes), 'face group')}: "
        "disjoint by face, donors unknown."
    )

    largest_share = group_sizes.max() / is_used.sum()
    dwarfs_others = group_sizes.max() > _LARGE_GROUP_FACTOR * np.median(group_sizes)
    if largest_share > _DOMINANT_GROUP_SHARE or (largest_share > _LARGE_GROUP_SHARE and dwarfs_others):
        yield (
            f"One face group holds {largest_share:.0%} of the videos, too many to split around. If they show several "
            "people, raise `avshards split --face-similarity` or name them in a list's `identity` column."
        )


def _gap_notes(manifest: pa.Table, record: SplitRecord, split_of_video: np.ndarray) -> Iterator[str]:
    """Notes on each split that has a share, and yet is empty or lacks a method that another split has."""
    is_used = in_a_split(split_of_video)
    if not is_used.any():
        return
    method_of_video, methods = encode(manipulation_array(manifest), sort=True)
    videos = tally(method_of_video[is_used], split_of_video[is_used], (len(methods), NUM_SPLITS)).toarray()
    is_method_used = videos.any(axis=1)
    shares = parse_shares(record.shares)

    for split in (TRAIN, VAL, TEST):
        if shares[split] == 0:
            continue
        name = SPLIT_NAMES[split]
        is_empty = split not in split_of_video
        missing_methods = methods.filter(is_method_used & (videos[:, split] == 0)).to_pylist()
        if is_empty and split == VAL and record.policy == "imported":
            yield "The lists give no val split, which training needs; --carve-val takes one from train."
        elif is_empty:
            yield f"The {name} split is empty: there are too few separate people, or none is listed for it."
        elif missing_methods:
            named = ", ".join(missing_methods[:_MOST_METHODS_NAMED])
            ending = ", ..." if len(missing_methods) > _MOST_METHODS_NAMED else "."
            yield f"The {name} split has no video of: {named}{ending}"
