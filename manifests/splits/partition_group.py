"""Dividing large groups of people who share videos, at the least loss of videos.

A video is kept only where all its people have one split, so this is the balanced partition of a hypergraph:

1. The people are lined up so that neighbours share videos, and each stratum's part of the line is cut by the shares.
2. From then on people only swap splits within their stratum, so the balance holds. `swap_search.py` finds the swaps
   that keep the most videos, by weight.
3. The search runs in rounds. Between them, a method that is short in a split gains weight there, so that the next round
   favours its videos. The best round's placement is the result.

All weights are integers, and the search is limited by counted work, not by time, so that every machine agrees.
"""

import math
import random
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from ...core.matrices import sizes
from .people_matrix import TEST, TRAIN, VAL, one_hot
from .problem import PlacementProblem
from .swap_search import search_swaps

# The work that the whole search may do, in pairs of people looked at. It bounds the time on a large dataset.
WORK_BUDGET = 200_000_000
# What one step costs however few videos it looks at, in the same unit.
STEP_OVERHEAD = 6000
# How many people are searched together. A step weighs every pair of them, so its cost grows with the square.
_BLOCK_SIZE = 64
# The rounds on a dataset that is small enough for the budget. Each reshuffles the blocks and adjusts the weights.
_MOST_ROUNDS = 12
# The budget is spread over several rounds only while each gets this many steps, enough to swap a whole block once.
_FEWEST_STEPS_PER_ROUND = _BLOCK_SIZE // 2
# A block gets at most this many steps for each of its people in one round, so that a small one ends early.
_MOST_STEPS_PER_PERSON = 2
# A video's weight before any boost. It is well above 1, so that a boost can fade by eighths in integers.
_BASE_WEIGHT = 16
# A method is usable where the splits have their shares of this many of its videos: 20 in a val of 10%.
_USABLE_VIDEOS = 200
# The order of the splits along the line of people.
_SPLITS_ALONG_LINE = [VAL, TEST, TRAIN]


@dataclass(frozen=True, order=True)
class _Cost:
    """How bad a placement is. A field counts only where those above it are equal."""

    num_gaps: int  # pairs of a method and a split that should have videos and have none
    shortfall: int  # videos lacking for every method to be usable in every split
    lost_videos: int


@dataclass(frozen=True)
class _Effort:
    rounds: int
    steps_per_block: int  # in one round


def partition_people(
    problem: PlacementProblem, split_of_person: np.ndarray, is_movable: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """Divide the people of the large groups among the splits.

    Args:
        problem: The videos, the shares and the seed.
        split_of_person: The splits of everybody else, int [people]. These never change.
        is_movable: The people to divide, bool [people].
        strata: The sets of people that are each divided by the shares, int [people]. NONE, for those who are never on
            screen, is such a set too.

    Returns:
        The split of each person, int [people].
    """
    line = _line_up(problem.involved, is_movable)
    placement = _cut_by_shares(problem, split_of_person, line, strata)

    videos_by_person = problem.involved.T.tocsr()
    wanted = _wanted_videos(problem)
    weights = np.full(wanted.shape, _BASE_WEIGHT)  # [methods, splits]
    effort = _affordable_effort(problem, num_movable=len(line))
    generator = random.Random(problem.seed)

    best_placement = placement.copy()
    lowest_cost = _cost(problem, problem.kept_videos(placement), wanted)
    for _ in range(effort.rounds):
        for stratum in np.unique(strata[line]):
            for block in _random_blocks(line[strata[line] == stratum], generator):
                videos = np.unique(videos_by_person[block].indices)
                video_weights = weights[problem.method_of_video[videos]]
                steps = min(effort.steps_per_block, _MOST_STEPS_PER_PERSON * len(block))
                placement[block] = search_swaps(
                    problem.involved[videos], video_weights, placement, block, steps=steps, generator=generator
                )
        kept = problem.kept_videos(placement)
        cost = _cost(problem, kept, wanted)
        if cost < lowest_cost:
            best_placement = placement.copy()
            lowest_cost = cost
        weights = _adjusted_weights(weights, is_short=kept < wanted)
    return best_placement


def _line_up(involved: sparse.csr_array, is_movable: np.ndarray) -> np.ndarray:
    """The movable people in breadth-first order, so that any run of them shares many videos."""
    people = np.flatnonzero(is_movable)
    their_videos = involved[:, people]
    shared_videos = their_videos.T @ their_videos  # [people, people]
    # With sorted indices, neighbours are visited in their seeded order.
    graph = shared_videos.tocsr().sorted_indices().astype(float)
    is_waiting = np.ones(len(people), bool)
    groups = []
    while is_waiting.any():
        first_waiting = is_waiting.argmax()
        group = breadth_first_order(graph, first_waiting, return_predecessors=False)
        is_waiting[group] = False
        groups.append(group)
    return people[np.concatenate(groups)]


def _cut_by_shares(
    problem: PlacementProblem, split_of_person: np.ndarray, line: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """A first placement, int [people]: each stratum's part of `line` is cut into one run for each split."""
    placement = split_of_person.copy()
    people_per_split = problem.people_per_split(placement)
    # In descending order NONE comes last, so that those who are never on screen fill no split that is still empty.
    for stratum in np.unique(strata[line])[::-1]:
        people = line[strata[line] == stratum]
        placed_in_stratum = one_hot(placement[strata == stratum]).sum(axis=0)
        quotas = _quotas(problem, len(people), placed_in_stratum, people_per_split)
        placement[people] = np.repeat(_SPLITS_ALONG_LINE, quotas[_SPLITS_ALONG_LINE])
        people_per_split += quotas
    return placement


def _quotas(
    problem: PlacementProblem, num_people: int, placed_in_stratum: np.ndarray, placed_overall: np.ndarray
) -> np.ndarray:
    """How many of a stratum's `num_people` go to each split, as int [splits], given those placed already [splits].

    Each place goes to a split that has nobody at all, or else to the one that is furthest behind within the stratum by
    Sainte-Laguë's rule. In a tie it goes to the one that is furthest behind overall.
    """
    open_splits = problem.open_splits
    in_stratum = placed_in_stratum.tolist()
    overall = placed_overall.tolist()

    def fullness(split: int) -> tuple[bool, float, float]:
        share = problem.shares[split]
        has_somebody = overall[split] > 0
        return has_somebody, (in_stratum[split] + 0.5) / share, overall[split] / share

    for _ in range(num_people):
        split = min(open_splits, key=fullness)
        in_stratum[split] += 1
        overall[split] += 1
    return np.array(in_stratum) - placed_in_stratum


def _wanted_videos(problem: PlacementProblem) -> np.ndarray:
    """How many videos of each method each split should keep, as [methods, splits].

    Of a rare method only half the videos are asked for, since dividing a group always loses some.
    """
    videos_per_method = np.bincount(problem.method_of_video)
    wanted_per_method = np.minimum(videos_per_method / 2, _USABLE_VIDEOS)
    return np.ceil(np.outer(wanted_per_method, problem.shares))


def _affordable_effort(problem: PlacementProblem, num_movable: int) -> _Effort:
    """Spread the budget over rounds and steps."""
    pairs_in_videos = int((sizes(problem.involved) ** 2).sum())
    num_blocks = num_movable // _BLOCK_SIZE + 1
    work_per_step = pairs_in_videos + STEP_OVERHEAD * num_blocks  # for one step in every block
    affordable_steps = WORK_BUDGET // work_per_step
    affordable_rounds = max(affordable_steps // _FEWEST_STEPS_PER_ROUND, 1)
    rounds = min(affordable_rounds, _MOST_ROUNDS)
    return _Effort(rounds, steps_per_block=max(affordable_steps // rounds, 1))


def _random_blocks(people: np.ndarray, generator: random.Random) -> list[np.ndarray]:
    """Shuffle `people`, and divide them into blocks of about equal size."""
    # Unlike `shuffle`, `random` is promised to give the same numbers in every version of Python.
    shuffled = sorted(people.tolist(), key=lambda _: generator.random())
    return np.array_split(np.array(shuffled), math.ceil(len(people) / _BLOCK_SIZE))


def _cost(problem: PlacementProblem, kept: np.ndarray, wanted: np.ndarray) -> _Cost:
    """The cost of a placement that keeps `kept` [methods, splits] videos."""
    return _Cost(
        num_gaps=int(np.count_nonzero((kept == 0) & (wanted > 0))),
        shortfall=int(np.maximum(wanted - kept, 0).sum()),
        lost_videos=len(problem.method_of_video) - int(kept.sum()),
    )


def _adjusted_weights(weights: np.ndarray, *, is_short: np.ndarray) -> np.ndarray:
    """The next round's weights [methods, splits]: doubled where a method is short, and elsewhere fading to the base."""
    faded = np.maximum(weights * 7 // 8, _BASE_WEIGHT)
    return np.where(is_short, weights * 2, faded)
