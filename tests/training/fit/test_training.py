import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from avshards.core.errors import AvshardsError
from avshards.core.storage import Location
from avshards.manifests.schema import with_columns
from avshards.manifests.splits.record import split_fingerprint
from avshards.manifests.store import read_manifest, write_manifest
from avshards.pipeline.people.stored_subjects import with_subjects
from avshards.pipeline.shards.sample_reader import SampleReader
from avshards.training import ClipSettings, TrainSettings, clip_loader, evaluate, load_run, train
from avshards.training.fit import loop
from avshards.training.fit.step import Stepper
from avshards.training.simba import kinetics
from support.runs import CLIPS, CPU, FLAGS, assert_same_run, labelled_videos, people, small, write_labelled

EVERY_STEP = replace(CPU, checkpoint_minutes=0)


def fit(cache, out, *, compute=CPU, clips=CLIPS, **changes):
    return train(cache, out, settings=small(**changes), clips=clips, compute=compute)


@pytest.fixture(scope="module")
def unbroken(labelled_cache, tmp_path_factory):
    return fit(labelled_cache, tmp_path_factory.mktemp("unbroken"), seed=3)


@pytest.fixture
def batches(monkeypatch):
    """Each batch that a step learns from."""
    seen, step = [], Stepper.step
    monkeypatch.setattr(Stepper, "step", lambda self, batch: seen.append(batch) or step(self, batch))
    return seen


def test_the_defaults_are_the_papers_recipe():
    recipe, clips = TrainSettings(), ClipSettings()
    assert (recipe.learning_rate, recipe.weight_decay, recipe.batch_size) == (1e-4, 0.05, 16)
    assert (recipe.plateau_patience, recipe.stop_patience, recipe.epochs) == (4, 8, 40)
    assert (recipe.starting_weights, clips.frames, clips.step, clips.jitter) == ("kinetics", 16, 5, True)


def test_a_run_learns_and_records_what_it_saw(trained_run, labelled_cache):
    record, history = trained_run.record, trained_run.history
    assert trained_run.finished and history[-1].val_loss < history[0].val_loss / 2
    assert record.caches[0].split_fingerprint == split_fingerprint(read_manifest(labelled_cache))
    assert record.train.identities == [f"list:{name}" for name in "abcde"]
    assert (record.audio.sample_rate, record.classes) == (16000, ["real", "clone (fake audio)", "swap (real audio)"])
    statistics = clip_loader(labelled_cache, split="train", settings=CLIPS).mel_statistics()
    assert trained_run.load_model().mel_statistics.tolist() == pytest.approx(statistics)
    assert 0 < trained_run.data_wait_share < 1
    curves = EventAccumulator(str(trained_run.location / "tensorboard")).Reload()
    assert [point.step for point in curves.Scalars("train/loss")] == list(range(1, 41))
    assert [point.value for point in curves.Scalars("val/loss")] == pytest.approx([epoch.val_loss for epoch in history])


def test_a_whole_run_reads_no_test_video(labelled_cache, tmp_path, monkeypatch):
    opened, start = set(), SampleReader.__init__
    monkeypatch.setattr(SampleReader, "__init__", lambda s, key, *a, **k: opened.add(key) or start(s, key, *a, **k))
    fit(labelled_cache, tmp_path, epochs=1)
    assert opened == {row["key"] for row in read_manifest(labelled_cache).to_pylist() if row["split"] != "test"}


def test_the_seed_decides_the_order(labelled_cache, tmp_path, batches):
    fit(labelled_cache, tmp_path, epochs=1, seed=5)
    expected = clip_loader(labelled_cache, split="train", batch_size=4, seed=5, settings=CLIPS)
    assert [batch["key"] for batch in batches] == [batch["key"] for batch in expected]


def test_doubtful_labels_stay_out_of_training_and_validation(tmp_path):
    videos = labelled_videos()
    for video in (videos[0], videos[1], videos[21]):
        video["tracks"] *= 2
    videos[22] |= {"label": None}
    record = fit(write_labelled(tmp_path / "cache", videos), tmp_path / "run", epochs=1).record
    assert (record.train.videos, record.left_out, record.val.videos) == (18, {"several_faces": 2}, 6)


def test_bystanders_of_an_older_cache_enter_new_runs_and_a_begun_run_keeps_its_videos(tmp_path, batches):
    videos = labelled_videos()
    for video, sides in ((videos[0], [200, 50]), (videos[1], [200, 180]), (videos[21], [200, 50])):
        video |= {"tracks": video["tracks"] * 2, "face_sides": sides}
    cache = write_labelled(tmp_path / "cache", videos)
    begun = fit(cache, tmp_path / "begun", epochs=1).record
    assert (begun.train.videos, begun.val.videos) == (18, 7)

    manifest, (note,) = with_subjects(Location.of(cache), read_manifest(cache))
    assert "Of 3 earlier samples with several faces, 2 have one subject" in note
    write_manifest(cache, manifest)
    assert fit(cache, tmp_path / "begun", epochs=2).record.videos_digest == begun.videos_digest
    assert manifest["key"][0].as_py() not in {key for batch in batches for key in batch["key"]}
    new = fit(cache, tmp_path / "new", epochs=1).record
    assert (new.train.videos, new.left_out, new.val.videos) == (19, {"several_faces": 1}, 8)


def test_a_protocol_keeps_its_manipulation_for_the_test(labelled_cache, tmp_path, batches):
    run = fit(labelled_cache, tmp_path, epochs=1, protocol="method:swap", variant="multiclass")
    assert run.record.classes == ["real", "clone (fake audio)"]
    assert all(torch.equal(batch["class"], batch["label"]) and not batch["video_fake"].any() for batch in batches)
    assert set(evaluate(run).scores["manipulation"].to_pylist()) == {"real", "swap (real audio)"}


def test_several_caches_are_mixed_and_each_is_tested(labelled_cache, tmp_path):
    other = write_labelled(tmp_path / "other", people("train", "k") + people("test", "l"))
    run = fit([labelled_cache, other], tmp_path / "run", epochs=1)
    assert run.record.train.videos == 24
    assert evaluate(run).scores["cache"].to_pylist() == [str(labelled_cache)] * 12 + [str(other)] * 4


def test_the_rate_falls_on_a_plateau_and_the_best_epoch_is_kept(labelled_cache, tmp_path, monkeypatch):
    losses, weights = iter([3, 1, *[2] * 20]), []

    def validate(self):
        weights.append(self.stepper.model.fused_head.weight.detach().clone())
        return [next(losses), 0, 0]

    monkeypatch.setattr(loop.Loop, "_validate", validate)
    # The second call has to rebuild the schedule.
    for epochs in (4, 40):
        run = fit(labelled_cache, tmp_path, epochs=epochs, batch_size=20)
    assert [epoch.learning_rate for epoch in run.history] == pytest.approx([3e-3] * 7 + [3e-4] * 3)
    assert run.best.number == 2 and torch.equal(run.load_model().fused_head.weight, weights[1])


@pytest.mark.parametrize("steps", [0, 3, 5, 7])
def test_an_interrupted_run_resumes_exactly(labelled_cache, unbroken, tmp_path, monkeypatch, steps):
    remaining, step = iter(range(steps, -1, -1)), Stepper.step

    def interrupted(self, batch):
        if not next(remaining):
            raise KeyboardInterrupt
        return step(self, batch)

    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(Stepper, "step", interrupted)
        fit(labelled_cache, tmp_path, compute=EVERY_STEP, seed=3)
    assert_same_run(fit(labelled_cache, tmp_path, seed=3), unbroken)


KILLED_WHILE_SAVING = """
import os, pathlib, signal, sys
from avshards.cli.main import main

saves, replace = [], pathlib.Path.replace
def replace_or_die(partial, target):
    saves.extend([target] * (target.name == "checkpoint.safetensors"))
    if len(saves) == 9:
        print(sorted({"av", "ray"} & sys.modules.keys()), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(partial, target)
pathlib.Path.replace = replace_or_die
main(sys.argv[1:])
"""


def test_a_run_killed_while_saving_matches_an_unbroken_one(labelled_cache, unbroken, tmp_path, cli):
    command = ["train", labelled_cache, "--out", tmp_path, *FLAGS, "--epochs", 2, "--seed", 3, "--learning-rate", 3e-3]
    threads = f"import torch; torch.set_num_threads({torch.get_num_threads()})"
    arguments = [sys.executable, "-c", threads + KILLED_WHILE_SAVING, *map(str, command), "--checkpoint-minutes", "0"]
    killed = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert (killed.returncode, killed.stdout) == (-signal.SIGKILL, "[]\n"), killed.stderr
    assert "unfinished" in evaluate(tmp_path).notes[0]
    status, out, err = cli(*command)
    assert status == 0 and "at step 6" in err and "Trained on 20 videos and validated on 8" in out
    assert_same_run(load_run(tmp_path), unbroken)
    assert not list(tmp_path.glob(".*"))


def test_a_finished_run_is_left_alone_and_continues_with_more_epochs(labelled_cache, unbroken, tmp_path, batches):
    for _ in range(2):
        fit(labelled_cache, tmp_path, epochs=1, seed=3)
        assert len(batches) == 5
    assert_same_run(fit(labelled_cache, tmp_path, seed=3), unbroken)


def test_a_run_trains_from_s3_to_s3(s3):
    run = fit(write_labelled(f"{s3}/cache"), f"{s3}/run", epochs=1)
    assert run.finished and (run.location / "tensorboard").list()
    evaluate(f"{s3}/run").save(f"{s3}/results")


def test_a_run_is_not_resumed_with_other_settings_or_another_split(labelled_cache, unbroken, tmp_path):
    with pytest.raises(AvshardsError, match=r"seed is 3, not 4.*new folder"):
        fit(labelled_cache, unbroken.location, seed=4)
    cache = shutil.copytree(labelled_cache, tmp_path / "cache")
    manifest = read_manifest(cache)
    write_manifest(cache, with_columns(manifest, split=manifest["split"].to_pylist()[::-1]))
    with pytest.raises(AvshardsError, match="another split"):
        fit(cache, unbroken.location, seed=3)


def test_a_finished_run_does_not_stand_for_corrected_labels(labelled_cache, unbroken, tmp_path):
    cache = shutil.copytree(labelled_cache, tmp_path / "cache")
    manifest = read_manifest(cache)
    write_manifest(cache, with_columns(manifest, label=["fake", *manifest["label"].to_pylist()[1:]]))
    with pytest.raises(AvshardsError, match="other labels"):
        fit(cache, unbroken.location, seed=3)


def test_a_batch_that_is_too_large_can_be_lowered_in_the_same_folder(labelled_cache, tmp_path, monkeypatch):
    step = Stepper.step

    def limited(self, batch):
        if len(batch["key"]) > 10:
            raise torch.OutOfMemoryError
        return step(self, batch)

    monkeypatch.setattr(Stepper, "step", limited)
    with pytest.raises(AvshardsError, match=r"out of memory.*lower --batch-size"):
        fit(labelled_cache, tmp_path, epochs=1, batch_size=20)
    assert fit(labelled_cache, tmp_path, epochs=1, batch_size=10).finished


def test_training_never_starts_from_random_weights_unasked(labelled_cache, tmp_path, monkeypatch, cli):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "hub"))
    monkeypatch.setattr(kinetics, "KINETICS_URL", (tmp_path / "absent.pth").as_uri())
    status, _, err = cli("train", labelled_cache, "--out", tmp_path / "run")
    assert status == 2 and "--weights FILE" in err and "--weights none" in err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({}, ["--cpu-ranks", 3], "batch_size is 4, which does not divide over 3 ranks"),
        ({}, ["--gpus", 64], "gpus is 64, but torch finds"),
        ({}, ["--variant", "multi"], "one of binary, multiclass"),
        ({}, ["--protocol", "swap"], "choose from standard, method:clone, method:swap"),
        ({}, ["--where", "label = 'real'"], "only real videos"),
        ({}, ["--where", "split = 'train'"], "no video to load in split val"),
        ({}, ["--clips", 3], "do not act in training"),
        ({"status": "pending"}, [], "unfinished: 28 videos are pending"),
        ({"split": None}, [], "no video has a split yet"),
    ],
)
def test_mistakes_get_one_line_and_write_nothing(labelled_cache, tmp_path, cli, change, flags, message):
    cache = shutil.copytree(labelled_cache, tmp_path / "cache")
    write_manifest(cache, with_columns(read_manifest(cache), **{name: [to] * 40 for name, to in change.items()}))
    status, _, err = cli("train", cache, "--out", tmp_path / "run", *FLAGS, *flags)
    assert status == 2 and message in err and err.count("\n") == 1
    assert not (tmp_path / "run").exists()


def test_a_folder_that_holds_something_else_is_refused(labelled_cache):
    with pytest.raises(AvshardsError, match="not a run and holds something else"):
        fit(labelled_cache, labelled_cache)


def test_a_loss_that_is_not_finite_stops_the_run_before_it_is_saved(labelled_cache, unbroken, tmp_path, monkeypatch):
    step = Stepper.step
    with monkeypatch.context() as patches, pytest.raises(AvshardsError, match="not finite by step 1"):
        patches.setattr(Stepper, "step", lambda self, batch: step(self, batch | {"mel": batch["mel"] * torch.nan}))
        fit(labelled_cache, tmp_path, compute=EVERY_STEP, seed=3)
    assert_same_run(fit(labelled_cache, tmp_path, seed=3), unbroken)


def test_damaged_and_newer_runs_are_refused(labelled_cache, unbroken, tmp_path):
    run = shutil.copytree(unbroken.location.path, tmp_path / "run")
    for name in ("checkpoint", "model"):
        (run / f"{name}.safetensors").write_bytes(b"cut short")
    with pytest.raises(AvshardsError, match=r"checkpoint\.safetensors is missing or damaged"):
        fit(labelled_cache, run, seed=3, epochs=3)
    with pytest.raises(AvshardsError, match=r"model\.safetensors is damaged"):
        evaluate(run)
    (run / "run.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(AvshardsError, match="has run format 3"):
        load_run(run)


@pytest.mark.parametrize("arrived", ["model.safetensors", "devices.json"])
def test_a_half_copied_run_does_not_start_afresh(labelled_cache, unbroken, tmp_path, arrived):
    for name in ("run.json", arrived):
        shutil.copy(f"{unbroken.location}/{name}", tmp_path)
    (tmp_path / ".history.json.0a1b2c3d.partial").write_text("half")
    before = {name: (tmp_path / name).read_bytes() for name in ("run.json", arrived)}
    with pytest.raises(AvshardsError, match="started with other settings"):
        fit(labelled_cache, tmp_path, seed=4)
    with pytest.raises(AvshardsError, match=r"checkpoint\.safetensors is missing"):
        fit(labelled_cache, tmp_path, seed=3)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_an_old_checkpoint_does_not_overwrite_a_later_model(labelled_cache, tmp_path):
    fit(labelled_cache, tmp_path, epochs=1)
    old = (tmp_path / "checkpoint.safetensors").read_bytes()
    fit(labelled_cache, tmp_path, epochs=2)
    (tmp_path / "checkpoint.safetensors").write_bytes(old)
    with pytest.raises(AvshardsError, match=r"is older than history\.json"):
        fit(labelled_cache, tmp_path, epochs=3)


def test_an_evaluation_replaces_its_own_files_and_nobody_elses(unbroken, tmp_path):
    evaluation = evaluate(unbroken)
    (tmp_path / "metrics.json").write_text("mine")
    with pytest.raises(AvshardsError, match=r"metrics\.json is not part of a whole evaluation"):
        evaluation.save(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]

    evaluation.save(tmp_path / "own")
    (tmp_path / "own/.scores.parquet.0a1b2c3d.partial").write_text("half")
    evaluation.save(tmp_path / "own")
    assert not list(tmp_path.rglob("*.partial"))
