import functools
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from avshards.core.errors import AvshardsError
from avshards.training import DeviceSettings, evaluate, load_run, train
from avshards.training.fit.step import Stepper
from avshards.training.ranks import Rank, run_on_ranks
from support.on_ranks import SCORING, fail_on_the_last, train_and_score
from support.runs import CLIPS, CPU, FLAGS, assert_same_run, people, small, write_labelled
from support.steps import assert_close_steps, take_steps

TWO = DeviceSettings(cpu_ranks=2)


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Shards of 7, 7 and 2 videos: 11 to train on, and 1 to validate, so that one rank validates nothing."""
    videos = people("train", "abc")[:11] + people("val", "f")[:1] + people("test", "h")
    return write_labelled(tmp_path_factory.mktemp("uneven"), videos)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def on_two_ranks(uneven, folder, trained_run):
    """Ranks take seconds to start, so one pair does the work of several tests."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as torchrun and Ray give a rank; the number changes how sums round
    try:
        return run_on_ranks(
            functools.partial(train_and_score, cache=uneven, folder=folder, scored_run=trained_run), TWO
        )
    finally:
        torch.set_num_threads(threads)


@pytest.fixture
def unbroken(on_two_ranks, folder):
    return load_run(folder / "unbroken")


def test_two_ranks_end_with_identical_weights_on_uneven_shards(on_two_ranks):
    (first, second), keys, _ = on_two_ranks
    assert all(np.array_equal(first[name], second[name]) for name in first)
    assert np.shape(keys) == (2, 4, 2) and len(np.unique(np.array(keys)[:, :2])) == 8


def test_a_run_resumed_on_two_ranks_matches_an_unbroken_one(unbroken, folder):
    assert_same_run(load_run(folder / "resumed"), unbroken)


def test_a_run_resumes_on_fewer_ranks_with_the_same_clips(on_two_ranks, uneven, folder, monkeypatch):
    keys, step = [], Stepper.step
    monkeypatch.setattr(Stepper, "step", lambda self, batch: keys.append(batch["key"]) or step(self, batch))
    assert train(uneven, folder / "stopped", settings=small(), clips=CLIPS, compute=CPU).finished
    first, second = on_two_ranks[1]
    assert keys == [first[-1] + second[-1]]


def test_scores_are_the_same_on_one_two_and_three_ranks(trained_run, on_two_ranks):
    one, three = (evaluate(trained_run, settings=SCORING, devices=DeviceSettings(cpu_ranks=n)).scores for n in (1, 3))
    for other in (on_two_ranks[2], three):
        assert other["key"] == one["key"]
        for name in ("score", "score_trimmed"):
            np.testing.assert_allclose(other[name], one[name], atol=1e-6)


def test_a_launched_rank_without_its_gpu_is_refused(monkeypatch):
    for name, value in {"RANK": 63, "LOCAL_RANK": 63, "WORLD_SIZE": 64, "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(AvshardsError, match="Local rank 63 has no GPU"):
        run_on_ranks(fail_on_the_last, DeviceSettings(gpus=64))


@pytest.mark.slow
def test_one_ranks_error_ends_all_and_reaches_the_caller():
    with pytest.raises(AvshardsError, match="Sample 7 is damaged"):
        run_on_ranks(fail_on_the_last, TWO)


def run_command(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["own", "torchrun"])
def test_the_command_gives_the_same_run_whoever_starts_the_ranks(uneven, unbroken, tmp_path, monkeypatch, launcher):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    command = ["-m", "avshards.cli", "train", uneven, "--out", tmp_path, *FLAGS, "--epochs", 2, "--learning-rate", 3e-3]
    if launcher == "own":
        out = run_command(*command, "--cpu-ranks", 2)
    else:
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        with socket.create_server(("127.0.0.1", 0)) as free:
            meeting = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
        out = run_command("-m", "torch.distributed.run", "--nproc-per-node=2", *meeting, *command)
    assert out.count("Trained on 11 videos") == 1
    assert_same_run(load_run(tmp_path), unbroken)


@pytest.mark.slow
def test_ray_train_gives_the_same_run(uneven, unbroken, tmp_path, capsys):
    from avshards.pipeline.cluster.connection import ray_session

    def fit(name, ranks):
        compute = replace(CPU, cpu_ranks=ranks, address="auto")
        return train(uneven, tmp_path / name, settings=small(), clips=CLIPS, compute=compute, progress=True)

    with ray_session(workers=2):
        with pytest.raises(AvshardsError, match="has 2 CPUs, too few for 4 ranks"):
            fit("large", 4)
        assert_same_run(fit("run", 2), unbroken)
    assert "Epoch 2: loss" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 4])
def test_several_ranks_give_the_losses_and_gradients_of_one(count):
    alone = take_steps(Rank(0, 1, torch.device("cpu"), 0))
    assert_close_steps(run_on_ranks(take_steps, DeviceSettings(cpu_ranks=count)), alone)
