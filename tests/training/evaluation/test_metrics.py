import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from avshards.training.evaluation.bootstrap import ranking_figures
from avshards.training.evaluation.metrics import measure, weighted_curve


def figures(fake, scores, people=None, resamples=0):
    fake, scores = np.array(fake, bool), np.array(scores)
    people = np.arange(len(fake)) if people is None else np.array(people)
    return measure(fake, scores, scores > 0.5, people, resamples=resamples, seed=0)


def test_figures_worked_by_hand():
    row = figures([1, 0, 1, 1, 0], [0.9, 0.8, 0.7, 0.4, 0.1])
    assert (row["auc"], row["ap"], row["accuracy"]) == pytest.approx((4 / 6, (1 + 2 / 3 + 3 / 4) / 3, 3 / 5))
    assert row["log_loss"] == pytest.approx(-math.log(0.9 * 0.2 * 0.7 * 0.4 * 0.9) / 5)
    assert [row[f"weighted_precision_{recall}"] for recall in (10, 50, 90)] == pytest.approx([1, 2 / 102, 3 / 103])


def test_the_weighted_curve_takes_tied_scores_together():
    curve = weighted_curve(np.array([1, 1, 0, 0], bool), np.array([0.9, 0.5, 0.5, 0.1]))
    np.testing.assert_allclose(curve, [[0.9, 0.5, 0.1], [0.5, 1, 1], [1, 2 / 102, 2 / 202]])


def test_one_class_gives_nulls_and_the_reason():
    row = figures([0, 0], [0.2, 0.7], resamples=10)
    assert (row["auc"], row["auc_low"], row["ap"], row["weighted_precision_50"]) == (None,) * 4
    assert (row["accuracy"], row["reason"]) == (0.5, "only real videos")


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 4), st.integers(0, 3)), min_size=1, max_size=12))
def test_resampled_figures_are_scikit_learns(videos):
    fake, scores, counts = np.array(sorted(videos, key=lambda video: -video[1])).T
    own = np.concatenate(ranking_figures(fake.astype(bool), scores, counts[None].astype(float)))
    fake, scores = fake.repeat(counts), scores.repeat(counts)
    both = 0 < fake.sum() < len(fake)
    np.testing.assert_allclose(
        own, [f(fake, scores) if both else np.nan for f in (roc_auc_score, average_precision_score)]
    )


def test_more_videos_of_the_same_people_do_not_narrow_an_interval():
    fake = np.arange(40) % 2
    scores, people = np.random.default_rng(0).random(40) * 0.7 + 0.3 * fake, np.arange(40) // 4
    once, copied = (figures(*(np.tile(part, n) for part in (fake, scores, people)), resamples=200) for n in (1, 10))
    assert once["auc_low"] < once["auc"] < once["auc_high"]
    assert (copied["auc_low"], copied["auc_high"]) == pytest.approx((once["auc_low"], once["auc_high"]))
