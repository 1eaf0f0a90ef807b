"""Giving each person a split: groups of people who share videos go whole, unless the shares forbid it."""

import numpy as np
from scipy import sparse

from ...core.arrays import NONE, components, incidence, sizes, tally
from .partition_group import Problem, cut, fill_empty_cells, kept_by_method
from .people_matrix import TEST, TRAIN, VAL, in_a_split, one_hot

# Groups up to this size are cut only where a split would otherwise be empty.
SMALL_GROUP = 3
# A demographic group of fewer people cannot be divided by the shares, so it is no reason to lose videos.
SMALL_STRATUM = 10
# How much more the balance of people counts than that of methods.
PEOPLE_WEIGHT = 10


def place_people(problem: Problem, homes: np.ndarray) -> np.ndarray:
    """int [people]: `homes`, with a split for everybody in a video who had NONE."""
    free = (homes == NONE) & (problem.videos.sum(axis=0) > 0)
    if not free.any():
        return homes
    groups = np.full(len(homes), NONE)
    groups[free] = components(problem.videos[:, free])
    strata = problem.strata
    counts = np.bincount(strata[strata >= 0], minlength=1)
    coarse = np.append(np.where(counts < SMALL_STRATUM, len(counts), np.arange(len(counts))), NONE)[strata]

    whole = _deal(problem, homes, groups)
    shown = one_hot(whole)[strata >= 0].sum(axis=0)
    empty = ((shown == 0) & (problem.shares > 0)).any()
    if not empty and _balanced(problem, whole, coarse):
        return whole
    group_sizes = np.append(np.bincount(groups[free], strata[free] >= 0), 0)[groups]
    stratum_sizes = np.append(np.bincount(coarse[coarse >= 0], minlength=1), 0)[coarse]
    too_large = group_sizes > (1 if empty else np.maximum(SMALL_GROUP, stratum_sizes // 10))
    large = np.isin(groups, groups[too_large & (strata >= 0)])
    if not large.any():
        return whole
    placed = cut(problem, _deal(problem, homes, np.where(large, NONE, groups)), large, coarse)
    return fill_empty_cells(problem, placed, large, problem.shares * shown.sum() + _slack(shown.sum()))


def _slack(people: float) -> float:
    """How many people a split may hold above or below its share."""
    return max(2, 0.05 * people)


def _balanced(problem: Problem, homes: np.ndarray, strata: np.ndarray) -> bool:
    have = tally(strata, homes, (strata.max() + 1, 3)).toarray()[:, problem.shares > 0]
    shares = problem.shares[problem.shares > 0]
    return all((abs(row - shares * row.sum()) <= _slack(row.sum())).all() for row in [*have, have.sum(axis=0)])


def _deal(problem: Problem, homes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Deal each group to the split that is furthest behind in its kinds of people and its methods."""
    count, videos, strata = groups.max() + 1, problem.videos, problem.strata
    if count == 0:
        return homes
    owners = videos @ incidence(np.arange(len(groups)), groups, (len(groups), count))
    owner = np.full(videos.shape[0], NONE)
    owner[sizes(owners) > 0] = owners.indices
    everyone, kinds = np.where(strata >= 0, 0, NONE), strata.max() + 1

    def features(of_people: np.ndarray, rows: int) -> list[sparse.csr_array]:
        return [tally(of_people, everyone, (rows, 1)), tally(of_people, strata, (rows, kinds))]

    by_method = tally(owner, problem.methods, (count, problem.methods.max() + 1))
    brings = sparse.hstack([*features(groups, count), by_method], format="csr")
    have = sparse.hstack([*features(homes, 3), sparse.csr_array(kept_by_method(problem, homes).T)]).toarray()
    totals = np.maximum(have[problem.shares > 0].sum(axis=0) + brings.sum(axis=0), 1).astype(float)
    scales = np.concatenate([PEOPLE_WEIGHT / totals[0] / totals[: kinds + 1], totals[kinds + 1 :] ** -2])
    scales[kinds + 1 :] /= by_method.shape[1]

    # Videos shared with people who are placed already pull a group to their split.
    placed = videos @ one_hot(homes) > 0
    pulls = incidence(owner, np.arange(len(owner)), (count, len(owner))) @ (placed * (placed.sum(axis=1) == 1)[:, None])
    pulled = np.where(pulls.any(axis=1), pulls.argmax(axis=1), NONE)

    # Large groups go first, while there is room to even them out; the rest follow in their seeded order.
    people, lengths = brings[:, [0]].toarray()[:, 0], by_method.sum(axis=1)
    outsize = np.where(lengths > 3 * lengths.mean(), lengths, 0)
    order = np.lexsort((-np.frexp(outsize)[1], -np.frexp(people)[1], pulled == NONE))
    order = order[np.isin(order, groups)]
    choices = np.full(count, NONE)
    choices[order] = _choose(brings[order], pulled[order], have, scales, problem.shares, totals[0])
    _fill_gaps(choices, by_method, have[:, kinds + 1 :], (pulled == NONE), problem.shares)
    return np.where(groups >= 0, choices[groups], homes)


def _choose(
    brings: sparse.csr_array, pulled: np.ndarray, have: np.ndarray, scales: np.ndarray, shares: np.ndarray, total: float
) -> list[int]:
    """Sainte-Laguë's rule over several quantities at once. Column 0 counts people."""
    ends, columns, amounts = brings.indptr.tolist(), brings.indices.tolist(), brings.data.tolist()
    held, scale, share = have.tolist(), scales.tolist(), shares.tolist()
    choices, open_splits = [], [split for split in (TRAIN, TEST, VAL) if share[split] > 0]
    for start, end, choice in zip(ends, ends[1:], pulled.tolist(), strict=False):
        items = list(zip(columns[start:end], amounts[start:end], strict=True))
        people = items[0][1] if items and items[0][0] == 0 else 0
        # Following every pull would let a chain of newcomers starve the other splits.
        full = choice in open_splits and people and held[choice][0] + people > share[choice] * total + _slack(total)
        if choice == NONE or full:
            lowest = float("inf")
            for split in open_splits:
                cost = 0.0
                for column, amount in items:
                    cost += scale[column] * amount * (held[split][column] + amount / 2)
                if cost / share[split] < lowest:
                    choice, lowest = split, cost / share[split]
        for column, amount in items:
            held[choice][column] += amount
        choices.append(choice)
    return choices


def _fill_gaps(
    choices: np.ndarray, by_method: sparse.csr_array, had: np.ndarray, movable: np.ndarray, shares: np.ndarray
) -> None:
    """Give a split that lacks a method, or any video, the smallest group that another split can spare."""
    lengths = by_method.sum(axis=1)
    brings = sparse.hstack([sparse.csr_array(lengths[:, None]), by_method], format="csr")
    have = np.column_stack([had.sum(axis=1), had]) + (brings.T @ one_hot(choices)).T
    holders = brings.T.tocsr()
    for split in (split for split in (TRAIN, TEST, VAL) if shares[split] > 0):
        for column in np.flatnonzero(have[split] == 0):
            candidates = holders[[column]].indices
            candidates = np.sort(candidates[movable[candidates] & in_a_split(choices[candidates])])
            for group in candidates[np.argsort(lengths[candidates], kind="stable")][:100]:
                amounts, source = brings[[group]].toarray()[0], choices[group]
                # A spare group leaves the column behind, and takes no method's last videos from training.
                left = have[source] - amounts
                spare = left[column] > 0 and (column == 0 or (left[amounts > 0] > 0).all())
                if have[split, column] == 0 and spare:
                    have[source], have[split], choices[group] = left, have[split] + amounts, split
                    break
