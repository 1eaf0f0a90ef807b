"""Giving each person a split.

People who share a video, directly or through others, form a group. A group that goes to one split whole loses no
video, so that is tried first, and it is enough for most datasets. Where donors connect so many people that whole
groups cannot meet the shares, the small groups still go whole and the large ones are divided.
"""

import numpy as np

from ...core.arrays import NONE, look_up
from ...core.matrices import components, tally
from .missing_methods import move_people_for_missing_methods
from .partition_group import partition_people
from .people_matrix import NUM_SPLITS
from .place_groups import place_whole_groups
from .problem import PlacementProblem, tolerance

# A stratum of fewer people cannot be divided by shares such as 10%, so its balance is no reason to lose videos.
_SMALLEST_STRATUM = 10
# A group of up to this many people on screen is divided only where a split would otherwise be empty.
_LARGEST_SMALL_GROUP = 3
# So is a group that fits this many times into its stratum, since it fits whole into a val of 10%.
_SMALL_GROUPS_PER_STRATUM = 10


def place_people(problem: PlacementProblem, split_of_person: np.ndarray) -> np.ndarray:
    """Give a split to everybody who is in one of the problem's videos and has none.

    Args:
        problem: The videos and the shares.
        split_of_person: The splits that people have already, int [people]. These never change.

    Returns:
        The split of each person, int [people].
    """
    is_in_a_video = problem.involved.sum(axis=0) > 0
    needs_split = (split_of_person == NONE) & is_in_a_video
    if not needs_split.any():
        return split_of_person
    group_of_person = np.full(len(split_of_person), NONE)
    group_of_person[needs_split] = components(problem.involved[:, needs_split])
    strata = _merge_small_strata(problem.stratum_of_person)

    with_whole_groups = place_whole_groups(problem, split_of_person, group_of_person)
    people_per_split = problem.people_per_split(with_whole_groups)
    leaves_split_empty = any(people_per_split[split] == 0 for split in problem.open_splits)
    if not leaves_split_empty and _is_balanced(problem, with_whole_groups, strata):
        return with_whole_groups

    in_large_group = _in_large_group(group_of_person, strata, divide_small_groups=leaves_split_empty)
    if not in_large_group.any():
        return with_whole_groups
    small_groups = np.where(in_large_group, NONE, group_of_person)
    with_small_groups = place_whole_groups(problem, split_of_person, small_groups)
    with_everyone = partition_people(problem, with_small_groups, in_large_group, strata)
    return move_people_for_missing_methods(problem, with_everyone, in_large_group)


def _merge_small_strata(stratum_of_person: np.ndarray) -> np.ndarray:
    """The stratum of each person, int [people], with all the small strata made into one."""
    people_per_stratum = _count_members(stratum_of_person)
    num_strata = len(people_per_stratum)
    merged_stratum = num_strata  # the first free number
    new_numbers = np.where(people_per_stratum < _SMALLEST_STRATUM, merged_stratum, np.arange(num_strata))
    return look_up(new_numbers, stratum_of_person)


def _is_balanced(problem: PlacementProblem, split_of_person: np.ndarray, strata: np.ndarray) -> bool:
    """Whether each open split is near its share of every stratum, and of all the people."""
    is_open = problem.shares > 0
    shares = problem.shares[is_open]
    people = tally(strata, split_of_person, (strata.max() + 1, NUM_SPLITS)).toarray()
    by_stratum = people[:, is_open]  # [strata, open splits]
    overall = by_stratum.sum(axis=0)
    for people_per_split in [*by_stratum, overall]:
        total = people_per_split.sum()
        deviations = abs(people_per_split - shares * total)
        if deviations.max() > tolerance(total):
            return False
    return True


def _in_large_group(group_of_person: np.ndarray, strata: np.ndarray, *, divide_small_groups: bool) -> np.ndarray:
    """Which people are in a group that must be divided, as bool [people]. Sizes count the people on screen."""
    is_on_screen = strata != NONE
    group_if_on_screen = np.where(is_on_screen, group_of_person, NONE)
    group_size = _size_of_own_set(group_if_on_screen)
    if divide_small_groups:
        is_too_large = group_size > 1
    else:
        stratum_size = _size_of_own_set(strata)
        is_too_large = group_size > np.maximum(_LARGEST_SMALL_GROUP, stratum_size // _SMALL_GROUPS_PER_STRATUM)
    return np.isin(group_of_person, group_of_person[is_too_large])


def _count_members(set_of_person: np.ndarray) -> np.ndarray:
    """How many people each stratum or group has, given the number of each person's or NONE."""
    return np.bincount(set_of_person[set_of_person != NONE], minlength=1)


def _size_of_own_set(set_of_person: np.ndarray) -> np.ndarray:
    """For each person, how many people their stratum or group has, as int [people]. 0 for those in none."""
    return look_up(_count_members(set_of_person), set_of_person, default=0)
