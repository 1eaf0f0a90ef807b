"""The figures for one group of scored videos."""

from typing import NamedTuple, cast

import numpy as np
from sklearn.metrics import average_precision_score, log_loss, precision_recall_curve, roc_auc_score

from .bootstrap import bootstrap_intervals
from .rows import Figures

# The DFDC paper takes real traffic to hold 100 times as many real videos per fake as a test set does.
FALSE_POSITIVE_WEIGHT = 100
# The recalls at which that paper gives the weighted precision.
_RECALLS_PERCENT = (10, 50, 90)


class WeightedCurve(NamedTuple):
    """Weighted precision against recall. Each is float [distinct scores], from the highest threshold down."""

    threshold: np.ndarray
    recall: np.ndarray
    weighted_precision: np.ndarray  # TP / (TP + 100 FP)


def measure(
    is_fake: np.ndarray,
    scores: np.ndarray,
    decisions: np.ndarray | None,
    people: np.ndarray,
    *,
    resamples: int,
    seed: int,
) -> Figures:
    """Judge the scores of a group of videos.

    Args:
        is_fake: The labels, as bool [videos].
        scores: float [videos], higher for a fake.
        decisions: Whether each video was called fake, as bool [videos]. None where the scores are not probabilities.
        people: A number for the person that each video shows, as int [videos].
        resamples: How often the people are drawn anew for the intervals. With 0 there are none.
        seed: Seeds those draws.

    Returns:
        The counts and the figures. A figure that the group cannot give is None, and `reason` says why.
    """
    if not len(is_fake):
        return _as_figures(is_fake, {}, ["no videos"])
    values: dict[str, float] = {}
    reasons = []

    if decisions is None:
        reasons.append("scores outside 0 to 1 are not probabilities")
    else:
        values["accuracy"] = float(np.mean(decisions == is_fake))
        values["log_loss"] = float(log_loss(is_fake, scores, labels=[False, True]))

    if has_both_classes(is_fake):
        values["auc"] = float(roc_auc_score(is_fake, scores))
        values["ap"] = float(average_precision_score(is_fake, scores))
        values |= _weighted_precisions(is_fake, scores)
    else:
        reasons.append("only fake videos" if is_fake.any() else "only real videos")

    is_one_person = people.min() == people.max()
    if is_one_person:
        reasons.append("one person gives no interval")
    elif resamples:
        intervals = bootstrap_intervals(is_fake, scores, decisions, people, resamples=resamples, seed=seed)
        for name, interval in intervals.items():
            values[f"{name}_low"] = interval.low
            values[f"{name}_high"] = interval.high
    return _as_figures(is_fake, values, reasons)


def has_both_classes(is_fake: np.ndarray) -> bool:
    """Whether there are both reals and fakes, without which scores rank nothing."""
    return bool(is_fake.any() and not is_fake.all())


def weighted_curve(is_fake: np.ndarray, scores: np.ndarray) -> WeightedCurve:
    """The DFDC paper's precision-recall curve, for labels and scores [videos] of both classes."""
    weights = np.where(is_fake, 1, FALSE_POSITIVE_WEIGHT)
    precision, recall, thresholds = precision_recall_curve(is_fake, scores, sample_weight=weights)
    # scikit-learn goes from the lowest threshold up, and ends with a point that has no threshold.
    return WeightedCurve(np.flip(thresholds), np.flip(recall[:-1]), np.flip(precision[:-1]))


def _weighted_precisions(is_fake: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """The weighted precision at the highest threshold that reaches each recall, by the name of its column."""
    curve = weighted_curve(is_fake, scores)
    precisions = {}
    for percent in _RECALLS_PERCENT:
        first_to_reach = np.argmax(curve.recall >= percent / 100)
        precisions[f"weighted_precision_{percent}"] = float(curve.weighted_precision[first_to_reach])
    return precisions


def _as_figures(is_fake: np.ndarray, values: dict[str, float], reasons: list[str]) -> Figures:
    """The whole row, with None for each figure that is not among `values`."""
    fakes = int(is_fake.sum())
    counts = {"videos": len(is_fake), "reals": len(is_fake) - fakes, "fakes": fakes}
    blank = dict.fromkeys(Figures.__annotations__)
    return cast(Figures, {**blank, **counts, **values, "reason": "; ".join(reasons) or None})
