import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


def check(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu_check", *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )


@pytest.mark.slow
def test_without_a_gpu_the_check_says_so_and_writes_nothing(tmp_path):
    ended = check("--out", tmp_path)
    assert ended.returncode == 1 and "There is no GPU" in ended.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_check_runs_through_on_the_cpu(tmp_path):
    ended = check("--out", tmp_path, "--rehearse")
    assert ended.returncode == 0, ended.stderr
    figures = json.loads((tmp_path / "gpu.json").read_text())
    assert figures["device"] == "CPU" and 0 < figures["epoch"]["wait_share"] < 1
    for name in ("stock", "default"):
        way = figures["ways"][name]
        assert way["step_s"] > 0 and way["losses"][-1] < way["losses"][0]
