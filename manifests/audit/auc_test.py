"""How well one value tells two sets of videos apart, and whether chance explains it.

The AUC is the share of pairs, of one positive and one negative video, in which the positive has the higher value. Ties
count half. It follows from how many videos of each side have each value, so no pairs are formed.

Videos of one person are not independent, so the test treats each person as a cluster. It estimates the AUC's standard
error in two ways, and the larger p-value stands:

- by permutation, of labels within each cluster and of clusters among themselves. This is sound with few people, but
  takes a person's videos as exchangeable, which the fakes of one original are not;
- from each cluster's influence on the AUC (Obuchowski 1997). This allows any dependence within a cluster, but vanishes
  when a few people happen to separate perfectly.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import special

from ...core.arrays import NONE, encode
from ..splits.people_matrix import footage_groups, shown_in

CHANCE_AUC = 0.5
# Added to a standard error before dividing by it, since a perfect separation makes it zero.
_EPSILON = 1e-12
# The upper end of a two-sided 95% interval.
_INTERVAL_QUANTILE = 0.975


@dataclass(frozen=True)
class AucResult:
    """How well a value tells two sets of videos apart, and how sure that is."""

    auc: float  # above 0.5 where the positives have the higher values
    p: float  # two-sided
    margin: float  # half the width of the AUC's 95% interval

    @property
    def positives_are_higher(self) -> bool:
        return self.auc > CHANCE_AUC

    @property
    def undirected_auc(self) -> float:
        """The AUC in whichever direction the value points, from 0.5 to 1."""
        return max(self.auc, 1 - self.auc)

    @property
    def one_sided_p(self) -> float:
        """The p-value for the direction that was observed."""
        return self.p / 2


def clusters_of(manifest: pa.Table) -> np.ndarray:
    """Each video's cluster, as int [videos]: the person on screen or, where nobody is known, its footage group."""
    person_codes, names = encode(shown_in(manifest))
    is_unknown = person_codes == NONE
    if not is_unknown.any():
        return person_codes
    footage_codes = len(names) + footage_groups(manifest)
    return np.where(is_unknown, footage_codes, person_codes)


def dense_ranks(values: np.ndarray) -> np.ndarray:
    """Each value's place among the sorted distinct values, as int [len(values)] counted from 0."""
    _, ranks = np.unique(values, return_inverse=True)
    return ranks


class AucTest:
    """Compares positive with negative videos. Trying a value takes one pass over them, and no sorting.

    Args:
        is_positive: bool [videos], with both values present.
        clusters: int [videos], as `clusters_of` gives.
    """

    def __init__(self, is_positive: np.ndarray, clusters: np.ndarray) -> None:
        self.is_positive = is_positive
        self._clusters = _renumbered_without_gaps(clusters)
        self._cluster_sizes = np.bincount(self._clusters)
        self._cluster_positives = np.bincount(self._clusters, weights=is_positive)
        self._num_clusters = len(self._cluster_sizes)

        clusters_with_positives = np.count_nonzero(self._cluster_positives)
        clusters_with_negatives = np.count_nonzero(self._cluster_sizes - self._cluster_positives)
        self._degrees_of_freedom = min(clusters_with_positives, clusters_with_negatives) - 1

    def run(self, levels: np.ndarray) -> AucResult:
        """Test one value.

        Args:
            levels: The value as bool [videos], or as small integers in its order, such as `dense_ranks` gives.

        Returns:
            The AUC with its p-value and margin. Where one side is a single cluster, nothing is significant.
        """
        # The tables below are [levels, 2], with a column for the negatives and then one for the positives.
        levels = levels.astype(np.intp, copy=False)
        num_levels = levels.max() + 1
        cell_of_video = 2 * levels + self.is_positive.astype(np.intp)
        counts = np.bincount(cell_of_video, minlength=2 * num_levels).reshape(num_levels, 2)
        side_sizes = counts.sum(axis=0)
        num_negatives, num_positives = side_sizes
        counts_below = counts.cumsum(axis=0) - counts / 2

        # A video's placement is the share of its pairs with the other side in which the positive is higher.
        negatives_below, positives_below = counts_below.T
        negative_placements = 1 - positives_below / num_positives
        positive_placements = negatives_below / num_negatives
        placements = np.stack([negative_placements, positive_placements], axis=1)
        auc = float(placements[:, 1] @ counts[:, 1] / num_positives)
        if self._degrees_of_freedom < 1 or auc == CHANCE_AUC:
            return AucResult(auc, p=1.0, margin=0.5)

        influence_of_cell = ((placements - auc) / side_sizes).ravel()
        influence_error = self._influence_error(influence_of_cell[cell_of_video]) + _EPSILON

        # The AUC is the positives' sum of centred ranks over the number of pairs, plus a half.
        rank_of_level = counts_below.sum(axis=1) - len(levels) / 2
        num_pairs = num_negatives * num_positives
        permutation_error = self._rank_sum_deviation(rank_of_level[levels]) / num_pairs + _EPSILON

        distance = abs(auc - CHANCE_AUC)
        permutation_tail = special.ndtr(-distance / permutation_error)  # of the normal distribution
        influence_tail = special.stdtr(self._degrees_of_freedom, -distance / influence_error)  # of Student's t
        p = 2 * max(permutation_tail, influence_tail)
        margin = special.stdtrit(self._degrees_of_freedom, _INTERVAL_QUANTILE) * influence_error
        return AucResult(auc, float(p), float(margin))

    def _influence_error(self, influence_of_video: np.ndarray) -> float:
        """The AUC's standard error, from how far each cluster's videos together pull it."""
        influence = np.bincount(self._clusters, weights=influence_of_video)
        variance = influence @ influence * self._num_clusters / (self._num_clusters - 1)
        return float(np.sqrt(variance))

    def _rank_sum_deviation(self, ranks: np.ndarray) -> float:
        """The standard deviation, under permutation, of the positives' sum of `ranks`, which are centred on 0."""
        mean_ranks = np.bincount(self._clusters, weights=ranks) / self._cluster_sizes
        within = self._variance_within_clusters(ranks, mean_ranks)
        between = self._variance_between_clusters(mean_ranks)
        return float(np.sqrt(within + between))

    def _variance_within_clusters(self, ranks: np.ndarray, mean_ranks: np.ndarray) -> float:
        """The variance of the rank sum when labels are shuffled within each cluster."""
        sizes = self._cluster_sizes
        negatives = sizes - self._cluster_positives
        pairs_per_video = self._cluster_positives * negatives / sizes
        squared_deviations = np.square(ranks - mean_ranks[self._clusters])
        sums_of_squares = np.bincount(self._clusters, weights=squared_deviations)
        variance = sums_of_squares @ (pairs_per_video / np.maximum(sizes - 1, 1))
        # One person's videos differ no more than any two do. Where they seem to, the labels are the cause.
        upper_bound = pairs_per_video.sum() * ranks.var(ddof=1)
        return float(min(variance, upper_bound))

    def _variance_between_clusters(self, mean_ranks: np.ndarray) -> float:
        """The variance of the rank sum when the clusters trade their mean ranks."""
        num_videos = len(self._clusters)
        expected_positives = self._cluster_sizes * self._cluster_positives.sum() / num_videos
        surplus = self._cluster_positives - expected_positives
        sum_of_squares = self._cluster_sizes @ np.square(mean_ranks)
        variance = surplus @ surplus * sum_of_squares / num_videos
        return float(variance * self._num_clusters / (self._num_clusters - 1))


def _renumbered_without_gaps(codes: np.ndarray) -> np.ndarray:
    """What `dense_ranks` gives, for codes from 0 up, without sorting."""
    is_used = np.bincount(codes) > 0
    new_codes = np.cumsum(is_used) - 1
    return new_codes[codes]
