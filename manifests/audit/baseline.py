"""One small model over all trivial features: the score that a real detector has to beat."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ...core.arrays import NONE, equals, is_true
from ..schema import Label, Split, Status
from .auc_test import AucTest, dense_ranks
from .features import FEATURE_SPECS, Feature
from .findings import BASELINE_FALSE_ALARM_RATE, Finding
from .rules import MIN_AUC

if TYPE_CHECKING:
    from sklearn.ensemble import RandomForestClassifier

# The forest is small, so that an audit takes seconds.
_NUM_TREES = 60
# Each tree sees at most this many videos, which bounds the time on a large dataset.
_MAX_VIDEOS_PER_TREE = 4000
# Leaves grow with the data, so that a tree has about this many at most and cannot learn single videos by heart.
_MAX_LEAVES = 200
_MIN_VIDEOS_PER_LEAF = 2
# Most features tell nothing, so each branching chooses among this large a share of them.
_FEATURE_SHARE_PER_BRANCH = 0.5
# The most features that fit in the finding's sentence.
_MAX_FEATURES_NAMED = 3


@dataclass(frozen=True)
class Baseline:
    """The score of a random forest that sees the trivial features and nothing else."""

    auc: float  # on test
    interval: tuple[float, float]  # 95%, over people
    flagged: bool
    train_videos: int
    test_videos: int
    features: list[str]  # the columns that it leans on most


def fit_baseline(manifest: pa.Table, features: list[Feature], clusters: np.ndarray) -> Baseline | None:
    """Fit a random forest on train, and score it on test.

    Args:
        manifest: The videos. Only processed ones with a label are used.
        features: As `read_features` gives.
        clusters: int [videos], as `clusters_of` gives.

    Returns:
        The score, or None unless train and test each hold processed videos of both labels.
    """
    is_fake = equals(manifest["label"], Label.FAKE)
    is_scorable = equals(manifest["status"], Status.OK) & is_true(manifest["label"].is_valid())
    train_rows = np.flatnonzero(is_scorable & equals(manifest["split"], Split.TRAIN))
    test_rows = np.flatnonzero(is_scorable & equals(manifest["split"], Split.TEST))
    if not (_has_both_labels(is_fake[train_rows]) and _has_both_labels(is_fake[test_rows])):
        return None

    inputs = np.stack([_as_numbers(feature) for feature in features], axis=1)
    forest = _fit_forest(inputs[train_rows], is_fake[train_rows])
    _, fake_probabilities = forest.predict_proba(inputs[test_rows]).T
    result = AucTest(is_fake[test_rows], clusters[test_rows]).run(dense_ranks(fake_probabilities))
    return Baseline(
        auc=result.auc,
        interval=(max(0.0, result.auc - result.margin), min(1.0, result.auc + result.margin)),
        flagged=result.auc >= MIN_AUC and result.one_sided_p < BASELINE_FALSE_ALARM_RATE,
        train_videos=len(train_rows),
        test_videos=len(test_rows),
        features=_most_important(features, forest.feature_importances_),
    )


def baseline_finding(baseline: Baseline) -> Finding:
    """The finding for a flagged baseline."""
    titles = ", ".join(FEATURE_SPECS[column].title.lower() for column in baseline.features)
    return Finding(
        "shortcut",
        "baseline",
        f"The trivial features together reach AUC {baseline.auc:.2f} on test, mostly from {titles}.",
        "Report this score beside your detector's: only what lies above it is evidence of detection.",
    )


def _has_both_labels(is_fake: np.ndarray) -> bool:
    return bool(is_fake.any() and not is_fake.all())


def _as_numbers(feature: Feature) -> np.ndarray:
    """The feature as float32 [videos]: a quantity's value or a category's level, and NaN where it is not known."""
    numbers = feature.values[feature.levels] if feature.is_quantity else feature.levels
    return np.where(feature.levels == NONE, np.nan, numbers).astype(np.float32)


def _fit_forest(inputs: np.ndarray, is_fake: np.ndarray) -> "RandomForestClassifier":
    # scikit-learn takes a second to import, which a scanned cache and the summary after preprocessing need not spend.
    from sklearn.ensemble import RandomForestClassifier

    videos_per_tree = min(len(inputs), _MAX_VIDEOS_PER_TREE)
    forest = RandomForestClassifier(
        n_estimators=_NUM_TREES,
        max_features=_FEATURE_SHARE_PER_BRANCH,
        min_samples_leaf=max(_MIN_VIDEOS_PER_LEAF, videos_per_tree // _MAX_LEAVES),
        max_samples=videos_per_tree,
        class_weight="balanced",
        random_state=0,
    )
    return forest.fit(inputs, is_fake)


def _most_important(features: list[Feature], importances: np.ndarray) -> list[str]:
    """The columns of the few features that are more than half as important as the first."""
    top_indices = np.argsort(-importances)[:_MAX_FEATURES_NAMED]
    threshold = importances.max() / 2
    return [features[index].column for index in top_indices if importances[index] > threshold]
