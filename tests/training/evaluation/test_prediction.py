import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from avshards.pipeline import JobSettings, PreprocessSettings, preprocess
from avshards.pipeline.media.encoding import write_video
from avshards.pipeline.toy.clips import Clip, write_clip
from avshards.training import EvaluationSettings, PredictSettings, evaluate, evaluate_scores, predict
from support.runs import SIZE, frames


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    write_clip(folder / "real.mp4", Clip(person=1, take=0), seconds=1.2)
    write_clip(folder / "=cloned.mp4", Clip(person=2, take=2, voice_donor=1), seconds=1.2, sample_rate=48000)
    return folder


@pytest.fixture(scope="module")
def cache(videos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    preprocess(videos, folder, settings=PreprocessSettings(crop_size=SIZE), job_settings=JobSettings(workers=1))
    return folder


def preprocessed_with(run, **changes):
    preprocessing = PreprocessSettings(crop_size=SIZE, **changes)
    return replace(run, record=replace(run.record, preprocessing=preprocessing, largest_source_px=SIZE))


@pytest.mark.parametrize(
    ("aggregate", "workers"), [("first", 1), ("mean", 1), pytest.param("max", 2, marks=pytest.mark.slow)]
)
def test_raw_videos_score_as_they_do_from_a_cache(trained_run, videos, cache, aggregate, workers):
    run = preprocessed_with(trained_run)
    cached = evaluate(run, cache, settings=EvaluationSettings(split="all", aggregate=aggregate)).scores.sort_by("path")
    raw = predict(run, videos, settings=PredictSettings(aggregate=aggregate, workers=workers))
    assert raw["path"].to_pylist() == [f"{videos}/{path}" for path in cached["path"].to_pylist()]
    for name in ("score", "score_trimmed"):
        np.testing.assert_allclose(raw[name], cached[name], rtol=1e-4)
    assert raw["score"] != raw["score_trimmed"]


def test_a_run_trained_on_crops_takes_crops_as_they_are_and_finds_the_face_in_a_scene(trained_run, videos, tmp_path):
    write_video(tmp_path / "mute crop.mp4", frames(np.random.default_rng(0), fake=True))
    files = [tmp_path / "mute crop.mp4", videos / "real.mp4"]
    # A robustness set's perturbation is not applied to raw videos.
    crop, scene = predict(preprocessed_with(trained_run, cropped=True, perturb="blur"), files).to_pylist()
    refused, detected = predict(preprocessed_with(trained_run), files).to_pylist()
    assert crop["predicted_fake"] and refused["status"] == "no_face" and scene == detected


def test_the_command_scores_what_it_can_and_names_the_rest(trained_run, videos, cache, tmp_path, cli):
    (tmp_path / "notes.mp4").write_text("not a video")
    status, out, err = cli("predict", trained_run.location, tmp_path / "notes.mp4", videos, "--out", tmp_path / "s.csv")
    assert status == 1 and "unreadable: not a video file" in out and "1 of 3 videos could not be scored" in err
    judged = evaluate_scores(tmp_path / "s.csv", cache, settings=EvaluationSettings(split="all"))
    status, out, _ = cli("predict", trained_run.location, videos, "--json")
    assert (
        status == 0 and [row["score"] for row in json.loads(out)] == judged.scores.sort_by("path")["score"].to_pylist()
    )


def test_a_name_that_is_not_utf8_gets_a_row(trained_run, videos, tmp_path, cli):
    misnamed = tmp_path / os.fsdecode(b"caf\xe9.mp4")
    shutil.copy(videos / "real.mp4", misnamed)
    for given in (tmp_path, misnamed):
        status, out, _ = cli("predict", trained_run.location, given, "--json")
        (row,) = json.loads(out)
        assert status == 1
        assert row["path"] == f"{tmp_path}/caf\\xe9.mp4"
        assert row["error"] == "its name is not UTF-8; rename it"


def test_mistakes_get_one_line(trained_run, videos, cache, cli):
    for arguments, message in [
        ([videos / "absent.mp4"], "absent.mp4 does not exist"),
        ([cache], "holds no videos"),
        ([videos, "--out", "scores.xlsx"], "must end in .csv or .parquet"),
    ]:
        status, _, err = cli("predict", trained_run.location, *arguments)
        assert status == 2 and message in err and err.count("\n") == 1
