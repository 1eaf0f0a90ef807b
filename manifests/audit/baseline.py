"""One small model over all trivial features: the score that a real detector has to beat."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import NONE, is_true
from ..splits.people_matrix import TEST, TRAIN, split_codes
from .auc_test import Contrast, levels_of
from .features import FEATURES, Feature
from .findings import Finding
from .shortcuts import MIN_AUC

FALSE_ALARMS = 0.01
# Each tree sees at most this many videos, which bounds the time on a large dataset.
_VIDEOS_PER_TREE = 4000


@dataclass(frozen=True)
class Baseline:
    auc: float  # on test
    interval: tuple[float, float]  # 95%, over people
    flagged: bool
    train_videos: int
    test_videos: int
    features: list[str]  # the columns that it leans on most


def fit_baseline(manifest: pa.Table, features: list[Feature], clusters: np.ndarray) -> Baseline | None:
    """A random forest. None unless train and test each hold processed videos of both labels."""
    labels, fake = split_codes(manifest["split"]), is_true(pc.equal(manifest["label"], "fake"))
    usable = is_true(pc.and_(pc.equal(manifest["status"], "ok"), pc.is_valid(manifest["label"])))
    train, test = (np.flatnonzero(usable & (labels == split)) for split in (TRAIN, TEST))
    if any(fake[rows].all() or not fake[rows].any() for rows in (train, test)):
        return None
    # scikit-learn takes a second to import, which a scanned cache and the summary after preprocessing need not spend.
    from sklearn.ensemble import RandomForestClassifier

    table = np.stack([_inputs(feature) for feature in features], axis=1)
    seen = min(len(train), _VIDEOS_PER_TREE)
    forest = RandomForestClassifier(
        60,
        max_features=0.5,
        min_samples_leaf=max(2, seen // 200),
        max_samples=seen,
        class_weight="balanced",
        random_state=0,
    )
    scores = forest.fit(table[train], fake[train]).predict_proba(table[test])[:, 1]
    found = Contrast(fake[test], clusters[test]).separation(levels_of(scores))
    weights = forest.feature_importances_
    return Baseline(
        auc=found.auc,
        interval=(max(0.0, found.auc - found.margin), min(1.0, found.auc + found.margin)),
        flagged=found.auc >= MIN_AUC and found.p / 2 < FALSE_ALARMS,
        train_videos=len(train),
        test_videos=len(test),
        features=[features[n].column for n in np.argsort(-weights)[:3] if weights[n] > weights.max() / 2],
    )


def baseline_finding(baseline: Baseline) -> Finding:
    leaning = ", ".join(FEATURES[column][0].lower() for column in baseline.features)
    return Finding(
        "shortcut",
        "baseline",
        f"The trivial features together reach AUC {baseline.auc:.2f} on test, mostly from {leaning}.",
        "Report this score beside your detector's: only what lies above it is evidence of detection.",
    )


def _inputs(feature: Feature) -> np.ndarray:
    values = feature.values if feature.ordered else np.arange(len(feature.values))
    return np.where(feature.levels == NONE, np.nan, values[feature.levels]).astype(np.float32)
