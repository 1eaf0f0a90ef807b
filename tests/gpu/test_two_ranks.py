"""Two ranks under torchrun: NCCL on GPUs, and gloo on the CPU. `support/launched.py` is what each rank runs."""

import os
import pickle
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from avshards.training import DeviceSettings, evaluate, load_run
from support.on_ranks import SCORING
from support.runs import write_labelled
from support.steps import assert_close_steps


@pytest.fixture(scope="module")
def launched(device, tmp_path_factory):
    """Ranks take seconds to start, so one pair does the work of all these tests."""
    folder = tmp_path_factory.mktemp("ranks")
    write_labelled(folder / "cache")
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *meeting]
    ended = subprocess.run(
        [*torchrun, "-m", "support.launched", device.type, folder],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=420,
    )
    file = folder / "results.pickle"
    assert file.exists(), ended.stderr
    ending_s = time.time() - file.stat().st_mtime
    return pickle.loads(file.read_bytes()) | {"folder": folder, "ended": ended, "ending_s": ending_s}


@pytest.mark.parametrize("manner", ["eager", "compiled"])
def test_two_ranks_give_the_losses_and_gradients_of_one(launched, steps_on_one_cpu, manner):
    assert_close_steps(launched[manner], steps_on_one_cpu)


def test_a_run_on_two_ranks_learns_and_scores_as_on_one_cpu(launched):
    run = load_run(launched["folder"] / "run")
    assert run.best.val_loss < run.history[0].val_loss / 2
    expected = evaluate(run, settings=SCORING, devices=DeviceSettings(gpus=0)).scores
    np.testing.assert_allclose(launched["scores"]["score"], expected["score"], atol=1e-5)


def test_an_error_on_one_rank_ends_both(launched):
    assert launched["ended"].returncode and "Sample 7 is damaged" in launched["ended"].stderr
    # torchrun gives a rank 30 seconds to end. A hang would last until NCCL's limit of ten minutes.
    assert launched["ending_s"] < 120
