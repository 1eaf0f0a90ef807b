"""A run or study of any release scores alike and goes on, after it was moved."""

from pathlib import Path

import pytest

from avshards.training import DeviceSettings, evaluate, load_run
from support.archives import TRAINING, written

# Processors and versions of torch sum in other orders. The released scores lie tens of times as far apart.
SCORE_TOLERANCE = 2e-5
# Dropout draws otherwise on some processors, which moves the loss of the one step that is left.
LOSS_TOLERANCE = 0.05


def test_a_finished_run_scores_as_released(expected):
    scores = evaluate("finished", "cache", devices=DeviceSettings(gpus=0)).scores
    released = expected["finished"]["scores"]
    assert scores["key"].to_pylist() == [row["key"] for row in released]
    for column in ("score", "score_trimmed"):
        assert scores[column].to_pylist() == pytest.approx([row[column] for row in released], abs=SCORE_TOLERANCE)


def test_a_finished_run_is_not_trained_again(expected, cli):
    weights = Path("finished/model.safetensors").read_bytes()
    assert cli("train", "cache", "--out", "finished", "--epochs", 1, *TRAINING)[0] == 0
    assert Path("finished/model.safetensors").read_bytes() == weights


def test_a_run_that_was_stopped_goes_on_in_the_middle_of_its_epoch(expected, cli):
    status, _, progress = cli("train", "cache", "--out", "stopped", "--epochs", 2, *TRAINING)
    assert status == 0 and "at step 3." in progress
    first, second = load_run("stopped").history
    released_first, released_second = expected["resumed"]["history"]
    assert (first.steps, first.train_loss) == (released_first["steps"], released_first["train_loss"])
    assert second.steps == released_second["steps"]
    assert second.train_loss == pytest.approx(released_second["train_loss"], abs=LOSS_TOLERANCE)


def test_a_finished_study_trains_and_scores_nothing(expected, cli):
    runs = written(Path("study/runs"))
    table = Path("study/recipe/table.md").read_text()
    status, output, _ = cli("study", "recipe.toml", "cache", "--out", "study", "--epochs", 1, *TRAINING)
    assert status == 0 and "1 of 1 trainings are finished" in output
    assert written(Path("study/runs")) == runs
    assert Path("study/recipe/table.md").read_text() == table
