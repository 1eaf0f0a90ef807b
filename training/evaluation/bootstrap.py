"""95% intervals of AUC, AP and accuracy, by a bootstrap over people.

One person's videos score alike, so drawing videos would give too narrow an interval. A resample therefore draws as
many people as there are, with replacement, and counts each video as often as its person was drawn. The videos are
sorted by score once. After that a resample is only a row of counts, and the figures of many resamples come from
running sums over those rows. scikit-learn would sort and check its input again for each of a thousand resamples.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

# The middle 95% of the resamples lie between these.
_PERCENTILES = (2.5, 97.5)
# Resamples are computed in chunks of about this many counts (2 MiB), so that memory does not grow with their number.
_COUNTS_PER_CHUNK = 2**18


@dataclass(frozen=True)
class Interval:
    low: float
    high: float


def bootstrap_intervals(
    is_fake: np.ndarray,
    scores: np.ndarray,
    decisions: np.ndarray | None,
    people: np.ndarray,
    *,
    resamples: int,
    seed: int,
) -> dict[str, Interval]:
    """Estimate how far a group's figures depend on who happens to be in it. The arguments are those of `measure`.

    Returns:
        The intervals of `auc`, `ap` and `accuracy`, without those that no resample could give.
    """
    highest_first = np.argsort(-scores, kind="stable")
    is_correct = None if decisions is None else (decisions == is_fake)[highest_first]
    is_fake = is_fake[highest_first]
    scores = scores[highest_first]
    people = people[highest_first]

    chunks_by_figure = defaultdict(list)
    for counts in _draw_counts(people, resamples, seed):
        auc, ap = ranking_figures(is_fake, scores, counts)
        chunks_by_figure["auc"].append(auc)
        chunks_by_figure["ap"].append(ap)
        if is_correct is not None:
            chunks_by_figure["accuracy"].append(counts @ is_correct / counts.sum(axis=1))

    intervals = {}
    for name, chunks in chunks_by_figure.items():
        values = np.concatenate(chunks)
        if not np.isnan(values).all():
            intervals[name] = Interval(*np.nanpercentile(values, _PERCENTILES).tolist())
    return intervals


def _draw_counts(people: np.ndarray, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """Yield how often each resample holds each video, in chunks of float [resamples, videos]."""
    distinct_people, person_of_video = np.unique(people, return_inverse=True)
    num_people = len(distinct_people)
    generator = np.random.default_rng(seed)
    resamples_per_chunk = max(1, _COUNTS_PER_CHUNK // len(people))
    for start in range(0, resamples, resamples_per_chunk):
        chunk_size = min(resamples_per_chunk, resamples - start)
        draws = generator.integers(num_people, size=(chunk_size, num_people))
        times_drawn = np.array([np.bincount(draw, minlength=num_people) for draw in draws], np.float64)
        yield times_drawn[:, person_of_video]


def ranking_figures(is_fake: np.ndarray, scores: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute AUC and AP for many resamples at once, as scikit-learn would for each.

    Args:
        is_fake: bool [videos], in falling order of score.
        scores: float [videos], falling.
        counts: How often each resample holds each video, as float [resamples, videos].

    Returns:
        AUC and AP, each as float [resamples]. They are NaN for a resample that holds only one class.
    """
    # Each distinct score is a threshold, which flags the videos up to the last one that has that score.
    is_last_of_its_score = np.append(scores[1:] != scores[:-1], True)
    thresholds = np.flatnonzero(is_last_of_its_score)

    # These are [resamples, thresholds].
    flagged = counts.cumsum(axis=1)[:, thresholds]
    true_positives = (counts * is_fake).cumsum(axis=1)[:, thresholds]
    false_positives = flagged - true_positives
    fakes_at_threshold = np.diff(true_positives, prepend=0)
    reals_at_threshold = np.diff(false_positives, prepend=0)

    # The lowest threshold flags every video. With one class, a NaN here passes into both figures.
    fakes = true_positives[:, -1]
    reals = false_positives[:, -1]
    fakes = np.where((fakes > 0) & (reals > 0), fakes, np.nan)

    # AUC is the share of the pairs of a fake and a real in which the fake scores higher. A tie counts half.
    fakes_above = true_positives - fakes_at_threshold / 2
    auc = np.vecdot(reals_at_threshold, fakes_above) / (fakes * reals)
    # AP is the mean, over the fakes, of the precision at each one's own score.
    precision = true_positives / np.maximum(flagged, 1)
    ap = np.vecdot(fakes_at_threshold, precision) / fakes
    return auc, ap
