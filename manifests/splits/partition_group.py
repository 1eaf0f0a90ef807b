"""Dividing a large group of people who share videos, at the least loss of videos.

A video is kept where all its people have one split. People are first placed by quota within each demographic group,
and from then on only swap places, so the balance holds. A tabu search picks the swaps; between its rounds, the videos
of a method that is short in a split gain weight there. All sums are of integers, so that every machine agrees.
"""

import random
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from ...core.arrays import NONE, sizes, tally
from .people_matrix import TEST, TRAIN, VAL, one_hot

BLOCK = 64  # people whose swaps are weighed at once
ROUNDS = 12
STEPS_PER_PERSON = 2  # in one round
# The search's work is counted in pairs of people looked at, not in seconds, so that its result can be repeated.
WORK = 200_000_000
STEP_WORK = 6000
UNIT = 16  # a video's weight before any boost
# A method is usable in a split with this many videos per unit of share (20 in a val of 10%), or half its share if rare.
USABLE = 200
CASTS_TRIED = 30  # for one method that a split lacks


@dataclass(frozen=True)
class Problem:
    videos: sparse.csr_array  # 0 or 1 [videos, people]
    methods: np.ndarray  # int [videos]; reals are a method too
    strata: np.ndarray  # int [people]: the demographic group; NONE for somebody who is never on screen
    shares: np.ndarray  # float [3]
    seed: int


def video_splits(videos: sparse.csr_array, homes: np.ndarray) -> np.ndarray:
    """int [videos]: the split that all of a video's people are in, or NONE."""
    whole = (videos @ one_hot(homes) == sizes(videos)[:, None]) & (sizes(videos)[:, None] > 0)
    return np.where(whole.any(axis=1), whole.argmax(axis=1), NONE)


def kept_by_method(problem: Problem, homes: np.ndarray) -> np.ndarray:
    """int [methods, 3]."""
    return tally(problem.methods, video_splits(problem.videos, homes), (problem.methods.max() + 1, 3)).toarray()


def cut(problem: Problem, homes: np.ndarray, movable: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """`homes` with the `movable` people placed. They swap within `strata`."""
    order = _neighbours_first(problem.videos, movable)
    homes = _fill_quotas(homes, order, strata, problem.shares)
    by_person = problem.videos.T.tocsr()
    wanted = np.ceil(problem.shares * np.minimum(np.bincount(problem.methods)[:, None] / 2, USABLE))
    weights = np.full(wanted.shape, UNIT)
    generator = random.Random(problem.seed)

    def merit(homes: np.ndarray) -> tuple[int, int, int]:
        kept = kept_by_method(problem, homes)
        return -int(((kept == 0) & (wanted > 0)).sum()), -int(np.maximum(wanted - kept, 0).sum()), int(kept.sum())

    best, best_merit = homes.copy(), merit(homes)
    step_work = int((sizes(problem.videos) ** 2).sum()) + STEP_WORK * (len(order) // BLOCK + 1)
    rounds = min(max(WORK // (step_work * BLOCK // 2), 1), ROUNDS)
    steps = max(WORK // (step_work * rounds), 1)
    for _ in range(rounds):
        for stratum in np.unique(strata[order]):
            people = np.array(sorted(order[strata[order] == stratum].tolist(), key=lambda _: generator.random()))
            for block in np.array_split(people, -(-len(people) // BLOCK)):
                rows = np.unique(by_person[block].indices)
                values = weights[problem.methods[rows]]
                limit = min(steps, STEPS_PER_PERSON * len(block))
                homes[block] = _search(problem.videos[rows], values, homes, block, limit, generator)
        if (reached := merit(homes)) > best_merit:
            best, best_merit = homes.copy(), reached
        short = kept_by_method(problem, homes) < wanted
        weights = np.where(short, weights * 2, np.maximum(weights * 7 // 8, UNIT))
    return best


def fill_empty_cells(problem: Problem, homes: np.ndarray, movable: np.ndarray, room: np.ndarray) -> np.ndarray:
    """`homes` with a few people moved to a split that lacks a method, up to `room` [3] people on screen in each.

    The quotas can leave a small split no fake at all: a val of one person holds no face swap.
    """
    videos, shown = problem.videos, problem.strata != NONE
    kept, trials = kept_by_method(problem, homes), WORK // (STEP_WORK + videos.nnz) // 100
    for method, split in np.argwhere((kept == 0) & (problem.shares > 0)):
        if kept[method, split] or not trials:
            continue
        outside = (homes != split).astype(int)
        rows = np.flatnonzero((problem.methods == method) & (videos @ (outside * ~movable) == 0))
        casts = {tuple(sorted(videos.indices[videos.indptr[row] : videos.indptr[row + 1]])) for row in rows}
        choices = []
        for people in sorted(map(list, casts), key=lambda cast: (outside[cast].sum(), cast))[
            : min(trials, CASTS_TRIED)
        ]:
            moved, trials = homes.copy(), trials - 1
            moved[people] = split
            reached = kept_by_method(problem, moved)
            if (moved[shown] == split).sum() <= room[split] and reached[kept > 0].all():
                choices.append((moved, reached))
        homes, kept = max(choices, key=lambda choice: choice[1].sum(), default=(homes, kept))
    return homes


def _neighbours_first(videos: sparse.csr_array, movable: np.ndarray) -> np.ndarray:
    """The movable people in breadth-first order, so that a run of them shares many videos."""
    people = np.flatnonzero(movable)
    together = (videos[:, people].T @ videos[:, people]).tocsr().sorted_indices().astype(float)
    waiting, runs = np.ones(len(people), bool), []
    while waiting.any():
        runs.append(breadth_first_order(together, waiting.argmax(), return_predecessors=False))
        waiting[runs[-1]] = False
    return people[np.concatenate(runs)]


def _fill_quotas(homes: np.ndarray, order: np.ndarray, strata: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Cut each stratum's run of people in three, making up for those placed already and for rounding."""
    homes = homes.copy()
    open_splits = [split for split in (TRAIN, TEST, VAL) if shares[split] > 0]
    overall = one_hot(homes[strata >= 0]).sum(axis=0).tolist()
    for stratum in np.unique(strata[order])[::-1]:
        people = order[strata[order] == stratum]
        had = one_hot(homes[strata == stratum]).sum(axis=0)
        have = had.tolist()
        for _ in people:
            split = min(
                open_splits, key=lambda s: (overall[s] > 0, (have[s] + 0.5) / shares[s], overall[s] / shares[s])
            )
            have[split] += 1
            overall[split] += 1
        sequence = [VAL, TEST, TRAIN]
        homes[people] = np.repeat(sequence, (have - had)[sequence])
    return homes


def _search(
    videos: sparse.csr_array,
    values: np.ndarray,
    homes: np.ndarray,
    block: np.ndarray,
    steps: int,
    generator: random.Random,
) -> np.ndarray:
    """The best splits found for the people of `block`. `values` [videos, 3] is each video's worth in each split."""
    count, places = len(block), homes[block]
    missing = sizes(videos)[:, None] - videos @ one_hot(homes)  # how many of a video's people are outside each split
    inside = videos[:, block]
    by_person = inside.T.tocsr()
    own_videos = np.split(by_person.indices, by_person.indptr[1:-1])
    # Row u * count + v marks the videos that hold both u and v.
    entries = inside.tocoo()
    pairs = inside[entries.row].tocoo()
    together = tally(entries.col[pairs.row] * count + pairs.col, entries.row[pairs.row], (count**2, videos.shape[0]))
    everyone, frozen_until = np.arange(count), np.zeros(count)
    best, best_gain, gain = places.copy(), 0, 0
    for step in range(steps):
        one_short = (together @ (values * (missing == 1))).reshape(count, count, 3)
        losses = (by_person @ (values * (missing == 0)))[everyone, places]
        # What u gains in v's split, less the videos that needed v to stay there.
        moves = one_short[everyone, everyone][:, places] - one_short[:, everyone, places] - losses[:, None]
        swaps = moves + moves.T
        thawed = frozen_until <= step
        allowed = (places[:, None] != places) & ((thawed[:, None] & thawed) | (gain + swaps > best_gain))
        if not allowed.any():
            continue
        first, second = divmod(int(np.where(allowed, swaps, np.iinfo(np.int64).min).argmax()), count)
        for person, split in ((first, places[second]), (second, places[first])):
            missing[own_videos[person], places[person]] += 1
            missing[own_videos[person], split] -= 1
            places[person] = split
            frozen_until[person] = step + 2 + generator.random() * count / 5
        gain += swaps[first, second]
        if gain > best_gain:
            best, best_gain = places.copy(), gain
    return best
