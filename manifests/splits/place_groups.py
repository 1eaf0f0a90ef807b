"""Placing whole groups of people, so that no video between them is lost.

Groups go one at a time to the split that is furthest behind its share, as seats go to parties under Sainte-Laguë's
rule. The rule is applied to several quantities at once, which are the columns of every table here: first the people on
screen, then the people of each stratum, then the videos of each method.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ...core.arrays import NONE, look_up
from ...core.matrices import membership, sizes, tally
from .missing_methods import move_groups_for_missing_methods
from .people_matrix import NUM_SPLITS, best_split, one_hot
from .problem import PlacementProblem, tolerance

# The column of all people on screen.
_PEOPLE = 0
# How much more the balance of people counts than that of methods. The shares are shares of people.
_PEOPLE_WEIGHT = 10
# A group with more than this many times the mean number of videos could upset the balance if it came late.
_MANY_VIDEOS_FACTOR = 3


@dataclass(frozen=True)
class _Groups:
    """What each group would bring to its split."""

    amounts: sparse.csr_array  # int [groups, quantities]
    num_people: np.ndarray  # int [groups]: those on screen
    videos_by_method: sparse.csr_array  # int [groups, methods]
    preferred_split: np.ndarray  # int [groups]: where it shares the most videos with people placed earlier, or NONE


def place_whole_groups(
    problem: PlacementProblem, split_of_person: np.ndarray, group_of_person: np.ndarray
) -> np.ndarray:
    """Give each group of people one split.

    Args:
        problem: The videos and the shares.
        split_of_person: The splits that people have already, int [people]. They count towards the shares.
        group_of_person: The group of each person to place, and NONE for all others, int [people]. No video holds
            people of two groups.

    Returns:
        The split of each person, int [people].
    """
    is_to_place = group_of_person != NONE
    if not is_to_place.any():
        return split_of_person
    groups = _measure_groups(problem, split_of_person, group_of_person)
    kept_videos = problem.kept_videos(split_of_person).T  # [splits, methods]
    placed_people = _count_people(problem, split_of_person, NUM_SPLITS).toarray()
    apportionment = _Apportionment(problem, groups, held=np.hstack([placed_people, kept_videos]))

    order = _placing_order(groups)
    # The numbers of the groups that are being divided instead belong to nobody here.
    order = order[np.isin(order, group_of_person)]
    split_of_group = np.full(len(groups.num_people), NONE)
    split_of_group[order] = [apportionment.place(group) for group in order.tolist()]

    is_movable = groups.preferred_split == NONE
    split_of_group = move_groups_for_missing_methods(
        problem, split_of_group, is_movable, groups.videos_by_method, kept_videos
    )
    return np.where(is_to_place, look_up(split_of_group, group_of_person), split_of_person)


def _measure_groups(problem: PlacementProblem, split_of_person: np.ndarray, group_of_person: np.ndarray) -> _Groups:
    num_groups = group_of_person.max() + 1
    groups_in_video = problem.involved @ membership(group_of_person, num_groups)  # at most one entry a row
    group_of_video = np.full(len(problem.method_of_video), NONE)
    group_of_video[sizes(groups_in_video) > 0] = groups_in_video.indices

    people = _count_people(problem, group_of_person, num_groups)
    videos_by_method = tally(group_of_video, problem.method_of_video, (num_groups, problem.num_methods))

    # A video whose placed people are all in one split is kept only if its group goes there too, so it votes for that.
    has_people_in = problem.involved @ one_hot(split_of_person) > 0  # [videos, splits]
    has_one_split = has_people_in.sum(axis=1) == 1
    vote_of_video = np.where(has_one_split, has_people_in.argmax(axis=1), NONE)
    votes = tally(group_of_video, vote_of_video, (num_groups, NUM_SPLITS)).toarray()
    return _Groups(
        amounts=sparse.hstack([people, videos_by_method], format="csr"),
        num_people=people[:, [_PEOPLE]].toarray().ravel(),
        videos_by_method=videos_by_method,
        preferred_split=best_split(votes),
    )


def _count_people(problem: PlacementProblem, row_of_person: np.ndarray, num_rows: int) -> sparse.csr_array:
    """Count the people on screen in each group or split, in all and by stratum, as int [rows, 1 + strata]."""
    num_strata = problem.stratum_of_person.max() + 1
    column_of_person = np.where(problem.is_on_screen, _PEOPLE, NONE)
    in_all = tally(row_of_person, column_of_person, (num_rows, 1))
    by_stratum = tally(row_of_person, problem.stratum_of_person, (num_rows, num_strata))
    return sparse.hstack([in_all, by_stratum], format="csr")


def _placing_order(groups: _Groups) -> np.ndarray:
    """The groups in the order in which they are placed, as int [groups].

    Those with a preferred split come first. Then large groups go before small ones, which can even them out. Sizes are
    compared only by their power of two, so that groups of a like size stay in their seeded order.
    """
    num_videos = groups.videos_by_method.sum(axis=1)
    has_many_videos = num_videos > _MANY_VIDEOS_FACTOR * num_videos.mean()
    sort_keys = [
        groups.preferred_split == NONE,
        -_bit_lengths(groups.num_people),
        -_bit_lengths(np.where(has_many_videos, num_videos, 0)),
    ]
    return np.lexsort(sort_keys[::-1])  # lexsort takes the main key last


def _bit_lengths(counts: np.ndarray) -> np.ndarray:
    _, exponents = np.frexp(counts)
    return exponents


class _Apportionment:
    """What each split holds so far, and the choice of a split for the next group.

    There can be as many groups as videos, each with a few amounts, and at that size lists are faster than arrays.

    Args:
        problem: Gives the shares.
        groups: All groups that will be placed.
        held: What the splits hold at the start, int [splits, quantities].
    """

    def __init__(self, problem: PlacementProblem, groups: _Groups, held: np.ndarray) -> None:
        held_in_open_splits = held[problem.open_splits].sum(axis=0)
        totals = np.maximum(held_in_open_splits + groups.amounts.sum(axis=0), 1).astype(float)
        self._weights = _weights_of_quantities(totals, problem.num_methods).tolist()
        self._most_people = (problem.shares * totals[_PEOPLE] + tolerance(totals[_PEOPLE])).tolist()
        self._shares = problem.shares.tolist()
        self._open_splits = problem.open_splits
        self._held = held.tolist()

        self._num_people = groups.num_people.tolist()
        self._preferred_split = groups.preferred_split.tolist()
        self._row_starts = groups.amounts.indptr.tolist()
        self._quantities = groups.amounts.indices.tolist()
        self._amounts = groups.amounts.data.tolist()

    def place(self, group: int) -> int:
        """Choose a split for `group`, add the group to it, and return the split."""
        amounts = self._amounts_of(group)
        split = self._preferred_split[group]
        # If every preference were followed, a chain of newcomers could starve the other splits.
        if split == NONE or self._would_overfill(split, group):
            split = min(self._open_splits, key=lambda candidate: self._fullness(candidate, amounts))
        held = self._held[split]
        for quantity, amount in amounts:
            held[quantity] += amount
        return split

    def _amounts_of(self, group: int) -> list[tuple[int, int]]:
        """Each quantity of which `group` has any, with how much it has."""
        row = slice(self._row_starts[group], self._row_starts[group + 1])
        return list(zip(self._quantities[row], self._amounts[row], strict=True))

    def _would_overfill(self, split: int, group: int) -> bool:
        """Whether `group` would take an open split too far past its share of the people."""
        newcomers = self._num_people[group]
        if newcomers == 0 or split not in self._open_splits:
            return False
        held = self._held[split]
        return held[_PEOPLE] + newcomers > self._most_people[split]

    def _fullness(self, split: int, amounts: list[tuple[int, int]]) -> float:
        """How full `split` is for its share, in the quantities that a group brings.

        Sainte-Laguë's rule counts half of what is about to be added, and so favours neither large nor small shares.
        """
        held = self._held[split]
        fullness = 0.0
        for quantity, amount in amounts:
            fullness += self._weights[quantity] * amount * (held[quantity] + amount / 2)
        return fullness / self._shares[split]


def _weights_of_quantities(totals: np.ndarray, num_methods: int) -> np.ndarray:
    """The weights that make quantities of unlike size comparable, as float [quantities].

    A stratum counts in proportion to its people. All methods count alike, so that a rare one is divided as evenly as a
    common one.
    """
    people_totals = totals[:-num_methods]
    method_totals = totals[-num_methods:]
    people_weights = _PEOPLE_WEIGHT / totals[_PEOPLE] / people_totals
    method_weights = method_totals**-2 / num_methods
    return np.concatenate([people_weights, method_weights])
