"""How well one value tells two sets of videos apart, and whether chance explains it.

Videos of one person are not independent, so the variance is estimated twice and the larger p-value stands:

- by permutation, of labels within each person and of people among themselves. It is sound with few people, but takes
  a person's videos as exchangeable, which the fakes of one original are not;
- from each person's influence on the AUC (Obuchowski 1997). It allows any dependence within a person, but vanishes
  when a few people happen to separate perfectly.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import special

from ...core.arrays import NONE, encode
from ..splits.people_matrix import footage_groups, shown_in


@dataclass(frozen=True)
class Separation:
    auc: float  # above 0.5 where the marked videos have the higher values
    p: float  # two-sided
    margin: float  # half the width of the AUC's 95% interval


def clusters_of(manifest: pa.Table) -> np.ndarray:
    """int [videos]: the person on screen, or where nobody is known, the original with its fakes."""
    people, names = encode(shown_in(manifest))
    return np.where(people == NONE, len(names) + footage_groups(manifest), people) if NONE in people else people


def levels_of(values: np.ndarray) -> np.ndarray:
    """int: each value's place among the distinct values, in order."""
    return np.unique(values, return_inverse=True)[1]


class Contrast:
    """Marked videos against the others. It takes one pass over them to try a value, and no sorting."""

    def __init__(self, marked: np.ndarray, clusters: np.ndarray) -> None:
        """`marked` is bool [videos], with both values present."""
        self.marked = marked
        self._clusters = (np.cumsum(np.bincount(clusters) > 0) - 1)[clusters]
        self._sizes, self._marks = np.bincount(self._clusters), np.bincount(self._clusters, marked)
        self._freedom = min(np.count_nonzero(self._marks), np.count_nonzero(self._sizes - self._marks)) - 1

    def separation(self, levels: np.ndarray) -> Separation:
        """`levels` is bool [videos], or as `levels_of` gives."""
        levels = levels.astype(np.intp, copy=False)
        cells = 2 * levels + self.marked
        counts = np.bincount(cells, minlength=2 * levels.max() + 2).reshape(-1, 2)
        totals, below = counts.sum(axis=0), counts.cumsum(axis=0) - counts / 2
        # For each level and side, the share of its pairs with the other side in which the marked video is higher.
        wins = np.stack([1 - below[:, 1] / totals[1], below[:, 0] / totals[0]], axis=1)
        auc = float(wins[:, 1] @ counts[:, 1] / totals[1])
        if self._freedom < 1 or auc == 0.5:
            return Separation(auc, 1.0, 0.5)

        people = len(self._sizes)
        influence = np.bincount(self._clusters, ((wins - auc) / totals).ravel()[cells])
        error = np.sqrt(influence @ influence * people / (people - 1)) + 1e-12
        permuted = self._rank_sum_deviation((below.sum(axis=1) - len(levels) / 2)[levels]) / totals.prod() + 1e-12
        gap = abs(auc - 0.5)
        p = 2 * max(special.ndtr(-gap / permuted), special.stdtr(self._freedom, -gap / error))
        return Separation(auc, float(p), float(special.stdtrit(self._freedom, 0.975) * error))

    def _rank_sum_deviation(self, ranks: np.ndarray) -> float:
        """The standard deviation of the marked videos' sum of `ranks`, which are centred, under permutation."""
        sizes, marks, people = self._sizes, self._marks, len(self._sizes)
        means = np.bincount(self._clusters, ranks) / sizes
        spreads = np.bincount(self._clusters, np.square(ranks - means[self._clusters]))
        pairs = marks * (sizes - marks) / sizes
        # One person's videos differ no more than any two do. Where they seem to, the labels are the cause.
        within = min(spreads @ (pairs / np.maximum(sizes - 1, 1)), pairs.sum() * ranks.var(ddof=1))
        surplus = marks - sizes * marks.sum() / len(ranks)
        between = surplus @ surplus * (sizes @ np.square(means)) / len(ranks) * people / (people - 1)
        return float(np.sqrt(within + between))
