"""A run or study of any release scores alike and goes on, after it was moved."""

import json
import shutil
from pathlib import Path

import pytest

from avshards.manifests.people import with_source_folders
from avshards.manifests.schema import with_columns
from avshards.manifests.store import read_manifest, write_manifest
from avshards.training import DeviceSettings, EvaluationSettings, evaluate, load_run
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


def test_an_evaluation_goes_to_the_folder_that_it_had(expected, cli):
    record = json.loads(Path("finished/run.json").read_text())
    record["caches"][0]["location"] = str(Path("cache").absolute())
    Path("finished/run.json").write_text(json.dumps(record))
    folders = list(Path("finished/evaluations").iterdir())
    assert cli("evaluate", "finished", "--gpus", 0)[0] == 0
    assert list(Path("finished/evaluations").iterdir()) == folders


def test_a_run_and_a_study_go_on_after_the_list_was_scanned_in_its_new_place(expected, cli):
    assert cli("preprocess", "videos/numbered.csv", "cache")[0] == 0
    status, _, progress = cli("train", "cache", "--out", "stopped", "--gpus", 0)
    assert status == 0 and "at step 3." in progress
    output = cli("study", "recipe.toml", "cache", "--out", "study", "--epochs", 1, "--dry-run", *TRAINING)[1]
    assert "1 of 1 trainings are finished" in output


@pytest.mark.parametrize("knowing", ["cache", "run"])
def test_people_seen_before_a_move_are_known_in_a_cache_made_after_it(expected, cli, knowing):
    assert cli("scan", "videos/numbered.csv", "cache")[0] == 0
    assert cli("train", "cache", "--out", "finished", "--gpus", 0)[0] == 0
    if knowing == "cache":  # as if the run had not been touched since the move
        record = json.loads(Path("finished/run.json").read_text())
        for split in ("train", "val"):
            record[split]["identities"] = [name for name in record[split]["identities"] if str(Path.cwd()) not in name]
        Path("finished/run.json").write_text(json.dumps(record))
    # Other footage of the same numbered people, listed in the folder as it is now.
    other = shutil.copytree("cache", "other")
    manifest = with_source_folders(read_manifest(other), [str(Path("videos").absolute())])
    write_manifest(other, with_columns(manifest, content_hash=manifest["key"]))
    if knowing == "run":
        shutil.rmtree("cache")

    settings = EvaluationSettings(split="all", resamples=0)
    evaluation = evaluate("finished", other, settings=settings, devices=DeviceSettings(gpus=0))
    assert evaluation.left_out == {"seen in training": 12}
