import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from avshards.core.errors import AvshardsError
from avshards.manifests.schema import with_columns
from avshards.manifests.splits.record import SplitRecord, with_record
from avshards.manifests.store import read_manifest, write_manifest
from avshards.training import EvaluationSettings, Simba, clip_loader, evaluate, train
from avshards.training.evaluation.scoring import Scored
from support.caches import write_cache
from support.runs import CLIPS, CPU, frames, labelled_videos, people, small, write_labelled


def scores_of(run, cache, column="score", **settings):
    return evaluate(run, cache, settings=EvaluationSettings(resamples=0, **settings)).scores[column].to_pylist()


def faces(*kinds, count=8):
    return [frames(np.random.default_rng(0), fake=fake, count=count) for fake in kinds]


def stranger(path, **columns):
    return people("test", "x")[0] | {"path": path, "content_hash": path} | columns


def test_samples_of_two_processing_versions_are_noted(trained_run, tmp_path):
    videos = [stranger(f"{version}.mp4", processing_version=version) for version in (1, 2)]
    evaluation = evaluate(trained_run, write_labelled(tmp_path, videos), settings=EvaluationSettings(resamples=0))
    assert any("1 by version 1, 1 by version 2" in note for note in evaluation.notes)


def test_the_command_reports_and_saves_every_figure(trained_run, tmp_path, cli):
    status, out, _ = cli("evaluate", trained_run.location, "--out", tmp_path, "--embeddings")
    assert status == 0 and "Scored 12 of 12 videos" in out and "AUC trimmed" in out and "swap (real audio)" in out
    saved = json.loads((tmp_path / "metrics.json").read_text())
    assert saved == json.loads(cli("evaluate", trained_run.location, "--json")[1])
    by_group = {(row["group"], row["trimmed"]): row for row in saved["metrics"]}
    assert by_group["all", False]["auc"] == by_group["all", True]["auc"] == 1
    assert [by_group["clone (fake audio)", False][name] for name in ("reals", "fakes")] == [6, 3]
    scores = pq.read_table(tmp_path / "scores.parquet")
    assert np.shape(scores["embedding"].to_pylist()) == (12, 32)
    assert (tmp_path / "weighted_precision.png").read_bytes().startswith(b"\x89PNG")


def test_a_score_is_the_models_output_on_the_first_clip(trained_run, labelled_cache):
    (batch,) = clip_loader(labelled_cache, split="test", settings=CLIPS)
    with torch.no_grad():
        logits = trained_run.load_model()(batch["video"], None, batch["mel"], batch["mel_mask"]).fused[:, 0]
    scores = evaluate(trained_run, settings=EvaluationSettings(batch_size=5)).scores.sort_by("key")
    np.testing.assert_allclose(scores["score"], logits.sigmoid(), atol=1e-5)


def test_multiclass_sums_the_fake_classes_and_decides_by_the_likeliest():
    scored = Scored("key", 0, 0, np.array([0.4, 0.35, 0.25]), np.zeros(1))
    assert scored.score == pytest.approx(0.6) and not scored.predicted_fake


def test_mean_and_max_take_up_to_five_clips(trained_run, tmp_path):
    real, fake = faces(False, True)
    tracks = [real, fake, np.concatenate([real, fake]), np.concatenate([real] * 5 + [fake])]
    cache = write_labelled(tmp_path, [stranger(f"{n}", tracks=[one], waveform=None) for n, one in enumerate(tracks)])
    low, high, *first = scores_of(trained_run, cache)
    assert high > low + 0.1 and first == pytest.approx([low, low], abs=1e-5)
    assert scores_of(trained_run, cache, aggregate="mean")[2:] == pytest.approx([(low + high) / 2, low], abs=1e-5)
    assert scores_of(trained_run, cache, aggregate="max")[2:] == pytest.approx([high, low], abs=1e-5)


def test_a_video_gets_its_highest_face_and_is_grouped_by_their_number(trained_run, tmp_path):
    videos = [stranger("a", tracks=faces(False)), stranger("b", tracks=faces(True), label="fake")]
    cache = write_labelled(tmp_path, [*videos, stranger("c", tracks=faces(False, True), label="fake")])
    evaluation = evaluate(trained_run, cache)
    _, alone, second = evaluation.scores.to_pylist()
    assert (second["score"], second["track"]) == (pytest.approx(alone["score"], abs=1e-5), 1)
    two = evaluation.figures("faces", "2")
    assert (two["videos"], two["auc"], two["accuracy"]) == (1, None, 1) and "only fake videos" in two["reason"]


def test_trimming_moves_the_clip_and_only_moved_clips_are_computed_again(trained_run, tmp_path, monkeypatch):
    counts, forward = [], Simba.forward
    monkeypatch.setattr(Simba, "forward", lambda self, *inputs: counts.append(len(inputs[0])) or forward(self, *inputs))
    track = np.concatenate(faces(True, False, False))
    videos = [stranger(f"{seconds}", tracks=[track], leading_silence_s=seconds) for seconds in (0.0, 0.32)]
    plain, silent = evaluate(trained_run, write_labelled(tmp_path, videos)).scores.to_pylist()
    assert plain["score"] == plain["score_trimmed"] == pytest.approx(silent["score"], abs=1e-5)
    assert silent["score_trimmed"] < 0.5 < silent["score"] and counts == [2, 1]


def test_on_another_cache_everyone_seen_is_left_out_and_counted(trained_run, tmp_path):
    videos = [
        *people("test", "y"),
        stranger("on screen", identity="A", identities=["A"]),
        stranger("donor", identity="z", identities=["z", "f"]),
        stranger("same file", identity=None, identities=None, content_hash="b0"),
        stranger("nobody named", identity=None, identities=None),
        stranger("failed", status="no_face"),
    ]
    cache = write_labelled(tmp_path, videos)
    evaluation = evaluate(trained_run, cache)
    assert (len(evaluation.scores), evaluation.total) == (5, 9)
    assert evaluation.left_out == {"no_face": 1, "seen in training": 3} and "name nobody" in evaluation.notes[0]
    assert "Leak: 3 of 8" in evaluate(trained_run, cache, settings=EvaluationSettings(keep_seen=True)).notes[0]


def test_another_cache_is_brought_to_the_models_rate_and_size(trained_run, tmp_path):
    # The full size has no frame size of its own, and takes its crops as they are.
    run = replace(trained_run, record=replace(trained_run.record, clips=replace(CLIPS, frame_size=None)))

    def score(name, rate, zoom):
        times = np.arange(rate) / rate
        waveform = sum(0.005 * np.sin(2 * np.pi * hertz * times + hertz**2) for hertz in range(50, 7990, 37))
        track = faces(True, count=20)[0].repeat(zoom, 1).repeat(zoom, 2)
        video = stranger("a", tracks=[track], waveform=waveform, sample_rate=rate)
        write_cache(tmp_path / name, [video], crop_size=16 * zoom)
        return scores_of(run, tmp_path / name)

    assert score("other", 48000, 2) == pytest.approx(score("own", 16000, 1), abs=1e-3)


def test_the_paper_policy_is_scored_whole_with_its_leak(tmp_path):
    videos = labelled_videos()
    videos[-1]["identities"] = ["j", "a"]
    cache = write_labelled(tmp_path / "cache", videos)
    write_manifest(cache, with_record(read_manifest(cache), SplitRecord("paper")))
    evaluation = evaluate(train(cache, tmp_path / "run", settings=small(epochs=1), clips=CLIPS, compute=CPU))
    assert len(evaluation.scores) == 12 and "Leak: 1 of 12" in evaluation.notes[0]


def test_a_protocol_whose_manipulation_was_trained_on_is_a_leak(trained_run):
    (note,) = evaluate(trained_run, settings=EvaluationSettings(protocol="method:swap", resamples=0)).notes
    assert note.startswith("Leak: method:swap holds out swap (real audio), which this run was trained on.")


def test_scoring_turns_off_tf32_for_itself_alone(trained_run, labelled_cache, monkeypatch):
    used, forward, conv = [], Simba.forward, torch.backends.cudnn.conv
    monkeypatch.setattr(Simba, "forward", lambda *inputs: used.append(conv.fp32_precision) or forward(*inputs))
    scores_of(trained_run, labelled_cache)
    assert used == ["ieee"] and conv.fp32_precision == "tf32" and torch.backends.cudnn.allow_tf32


def test_a_changed_split_never_puts_training_people_in_the_test(labelled_cache, tmp_path):
    cache = shutil.copytree(labelled_cache, tmp_path / "cache")
    run = train(cache, tmp_path / "run", settings=small(epochs=1), clips=CLIPS, compute=CPU)
    write_manifest(cache, with_columns(read_manifest(cache), split=["test"] * 40))
    with pytest.raises(AvshardsError, match="has changed since"):
        evaluate(run)
    assert evaluate(run, cache).left_out == {"seen in training": 28}
    cache.rename(tmp_path / "moved")
    with pytest.raises(AvshardsError, match="which is gone; name its new place"):
        evaluate(run)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["CACHE"], "is not a run"),
        (["RUN", "RUN"], "is not a cache"),
        (["RUN", "--split", "train"], "20 seen in training. --keep-seen"),
        (["RUN", "--where", "identity = 'a'"], "no video in the split test where identity = 'a'"),
        (["RUN", "--aggregate", "median"], "one of first, mean, max"),
        (["RUN", "--clips", "3"], "set aggregate to mean or max"),
        (["RUN", "--scores", "scores.csv"], "avshards evaluate CACHE --scores FILE"),
        (["RUN", "CACHE", "--scores", "scores.csv"], "avshards evaluate CACHE --scores FILE"),
    ],
)
def test_mistakes_get_one_line(trained_run, labelled_cache, cli, arguments, message):
    places = {"RUN": trained_run.location, "CACHE": labelled_cache}
    status, _, err = cli("evaluate", *(places.get(argument, argument) for argument in arguments))
    assert status == 2 and message in err and err.count("\n") == 1
