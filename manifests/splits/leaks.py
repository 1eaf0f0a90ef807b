"""Checking a split: which people and which footage are in more than one of train, val and test."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from ...core.arrays import encode, equals, look_up, positions
from ...core.matrices import membership
from ..copies import copy_groups
from ..schema import Label
from .people_matrix import TEST, TRAIN, in_a_split, in_several_splits, involves_any, people_by_video, split_codes

# Enough names or paths to look into a leak, however large it is.
_MOST_EXAMPLES = 5

LeakKind = Literal[
    "on_screen",  # people who are seen in two splits
    "donor",  # people who reach a second split only by lending a face or voice
    "original",  # fakes that are parted from their original, or from its other fakes
    "duplicate",  # identical files in two splits
    "shared_people",  # people who are also in a second cache; the audit finds these
    "shared_files",  # files that are also in a second cache; the audit finds these
]


@dataclass(frozen=True)
class Leak:
    """All cases of one way in which a model could have seen what it is tested on."""

    kind: LeakKind
    count: int  # of people or of videos
    examples: list[str]  # names or paths
    message: str


def find_leaks(manifest: pa.Table) -> list[Leak]:
    """Find the leaks among train, val and test. Face groups count as people.

    Args:
        manifest: The videos with their split, however it was made.

    Returns:
        One leak for each kind that occurs, worst first. The list is empty for a disjoint split.
    """
    split_of_video = split_codes(manifest["split"])
    people = people_by_video(manifest)
    is_seen_in_several = in_several_splits(membership(people.on_screen, len(people.names)), split_of_video)
    is_involved_in_several = in_several_splits(people.involved, split_of_video)
    is_leaking_donor = is_involved_in_several & ~is_seen_in_several
    is_parted_fake = _is_parted_from_original(manifest, split_of_video)
    has_copy_elsewhere = _is_in_scattered_group(copy_groups(manifest), split_of_video)

    def names(is_chosen: np.ndarray) -> list[str]:
        return [people.names[person] for person in np.flatnonzero(is_chosen)]

    def paths(is_chosen: np.ndarray) -> list[str]:
        return manifest["path"].filter(is_chosen & in_a_split(split_of_video)).to_pylist()

    leaks = [
        _leak("on_screen", "People on screen in two splits", names(is_seen_in_several)),
        _leak("donor", "People who lend a face or voice to another split", names(is_leaking_donor)),
        _leak("original", "Fakes parted from their original or its other fakes", paths(is_parted_fake)),
        _leak("duplicate", "Videos with an identical copy in another split", paths(has_copy_elsewhere)),
    ]
    return [leak for leak in leaks if leak is not None]


def _leak(kind: LeakKind, title: str, cases: list[str]) -> Leak | None:
    if not cases:
        return None
    examples = sorted(cases)[:_MOST_EXAMPLES]
    return Leak(kind, len(cases), examples, f"{title}: {len(cases):,}, such as {examples[0]}.")


def _is_parted_from_original(manifest: pa.Table, split_of_video: np.ndarray) -> np.ndarray:
    """Which fakes are not in their original's split, as bool [videos].

    Where the original has no row or is in no split, its fakes are parted if they are in several.
    """
    row_of_original = positions(manifest["original"], manifest["path"])
    split_of_original = look_up(split_of_video, row_of_original)
    differs_from_original = split_of_original != split_of_video
    original_of_video, _ = encode(manifest["original"])
    differs_from_other_fakes = _is_in_scattered_group(original_of_video, split_of_video)
    return np.where(in_a_split(split_of_original), differs_from_original, differs_from_other_fakes)


def _is_in_scattered_group(group_of_video: np.ndarray, split_of_video: np.ndarray) -> np.ndarray:
    """Which videos are of a group that has videos in several splits, as bool [videos]. NONE is no group."""
    num_groups = group_of_video.max(initial=0) + 1
    is_scattered = in_several_splits(membership(group_of_video, num_groups), split_of_video)
    return look_up(is_scattered, group_of_video, default=False)


def leaked_test_fakes(manifest: pa.Table) -> str | None:
    """A sentence on how many test fakes involve somebody who is on screen in training, or None where none does."""
    split_of_video = split_codes(manifest["split"])
    people = people_by_video(manifest)
    on_screen_in_training = people.on_screen[split_of_video == TRAIN]
    is_trained_on = np.isin(np.arange(len(people.names)), on_screen_in_training)
    is_test_fake = (split_of_video == TEST) & equals(manifest["label"], Label.FAKE)
    is_leaked = involves_any(people.involved[is_test_fake], is_trained_on)  # [test fakes]
    if not is_leaked.any():
        return None
    fraction = f"{is_leaked.sum():,} of {len(is_leaked):,}"
    return f"{is_leaked.mean():.0%} of test fakes ({fraction}) involve a training identity."


def describe_leaks(manifest: pa.Table) -> list[str]:
    """Notes on a split's leaks: the share of test fakes that they touch, and then one line for each."""
    notes = [f"Leak. {leak.message}" for leak in find_leaks(manifest)]
    if not notes:
        return []
    extent = leaked_test_fakes(manifest)
    if extent:
        notes.insert(0, f"Leak: {extent}")
    return notes
