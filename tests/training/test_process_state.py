"""`train`, `evaluate` and `predict` leave their caller's process as it was."""

import json
import multiprocessing
import os
import platform
import random
import signal
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch

from avshards.core.errors import AvshardsError
from avshards.core.overrides import replaced_attribute
from avshards.pipeline.media.encoding import write_video
from avshards.training import PredictSettings, Simba, evaluate, predict, train
from support.runs import CLIPS, CPU, frames, small

cudnn = torch.backends.cudnn


def process_state():
    return {
        "torch's generator": torch.get_rng_state().tolist(),
        "numpy's generator": np.random.get_state()[1].tolist(),
        "python's generator": random.getstate(),
        "threads": torch.get_num_threads(),
        "gradients": torch.is_grad_enabled(),
        "cudnn": (cudnn.enabled, cudnn.benchmark, cudnn.deterministic, cudnn.conv.fp32_precision),
        "warning filters": list(warnings.filters),
        "environment": dict(os.environ),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
    }


@pytest.fixture
def calls(labelled_cache, trained_run, tmp_path):
    write_video(tmp_path / "crop.mp4", frames(np.random.default_rng(0), fake=True))
    return {
        "train": lambda: train(labelled_cache, tmp_path / "run", settings=small(epochs=1), clips=CLIPS, compute=CPU),
        "evaluate": lambda: evaluate(trained_run, devices=CPU),
        "predict": lambda: predict(trained_run, tmp_path / "crop.mp4", settings=PredictSettings(cropped=True)),
    }


@pytest.fixture
def fresh_caller(monkeypatch, name):
    """A process in which no library has yet fixed the start method or set its variable."""
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    threads, start_method = torch.get_num_threads(), multiprocessing.get_start_method(allow_none=True)
    if name == "predict":  # which detects faces on one thread
        torch.set_num_threads(2)
    multiprocessing.set_start_method(None, force=True)
    yield
    torch.set_num_threads(threads)
    multiprocessing.set_start_method(start_method, force=True)


@pytest.mark.parametrize("name", ["train", "evaluate", "predict"])
@pytest.mark.parametrize("fails", [False, True])
def test_a_call_leaves_the_process_as_it_was(calls, fresh_caller, monkeypatch, name, fails):
    forward, benchmarks = Simba.forward, []

    def watched(self, *inputs):
        benchmarks.append(cudnn.benchmark)
        # What libraries do at their first use, which earlier tests may have had already.
        multiprocessing.get_start_method()
        warnings.filterwarnings("ignore", "a library's own")
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = "default"
        if fails:
            raise AvshardsError("Sample 7 is damaged.")
        return forward(self, *inputs)

    monkeypatch.setattr(Simba, "forward", watched)
    wants_benchmark = name == "train"
    with replaced_attribute(cudnn, "benchmark", not wants_benchmark):
        before = process_state()
        if fails:
            with pytest.raises(AvshardsError, match="Sample 7"):
                calls[name]()
        else:
            calls[name]()
        assert process_state() == before
    assert set(benchmarks) == {wants_benchmark}


def test_a_caller_may_have_chosen_the_precision_of_convolutions(trained_run):
    with replaced_attribute(cudnn.conv, "fp32_precision", "ieee"):
        assert len(evaluate(trained_run, devices=CPU).scores) == 12


# Each kind of process places the full model. Where freed memory is kept, a large block then comes from the heap.
ALLOCATOR = """
import contextlib, ctypes, io, json, sys
from avshards.cli.main import main
from avshards.training import DeviceSettings, Simba
from avshards.training.devices import CPU
from avshards.training.ranks import run_on_ranks
from avshards.training.simba.device import place_model

def keeps_memory(rank=None):
    place_model(Simba(), CPU)
    libc = ctypes.CDLL(None)
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_void_p
    return libc.malloc(2**30) < libc.sbrk(0)

if __name__ == "__main__":
    kept = {"rank": run_on_ranks(keeps_memory, DeviceSettings(cpu_ranks=2))}
    sys.argv[1:] = ["--version"]
    for name, arguments in (("caller", ["--version"]), ("command", None)):
        with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
            main(arguments)
        kept[name] = keeps_memory()
    print(json.dumps(kept))
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_only_commands_and_ranks_of_our_own_keep_freed_memory(tmp_path):
    (tmp_path / "script.py").write_text(ALLOCATOR)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == {"caller": False, "command": True, "rank": True}
