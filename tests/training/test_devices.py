"""What happens where a GPU or a compiler is not as it should be. `tests/gpu` has the tests that need a real one."""

import json
import sysconfig
from dataclasses import replace

import pytest
import torch

from avshards.core.errors import AvshardsError
from avshards.training import ComputeSettings, devices, evaluate, predict, train
from avshards.training.fit import step
from support.runs import CLIPS, CPU, small

GPU = torch.device("cuda", 0)


@pytest.fixture(params=["old driver", "torch for CPUs"])
def unusable_gpu(request, monkeypatch, tmp_path):
    """The signs of a GPU, on a machine where torch cannot start one."""
    if torch.cuda.is_available():
        pytest.skip("needs a machine without a working GPU")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if request.param == "old driver":
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    else:
        monkeypatch.setattr(torch.version, "cuda", None)
        monkeypatch.setattr(devices, "_DRIVER_FILE", tmp_path)


@pytest.mark.parametrize("gpus", [None, 1])
def test_an_unusable_gpu_stops_the_work_with_the_remedy(unusable_gpu, labelled_cache, trained_run, tmp_path, gpus):
    compute = ComputeSettings(gpus=gpus)
    with pytest.raises(AvshardsError, match=r"has a GPU, but torch .* cannot use it: .+pip install"):
        train(labelled_cache, tmp_path / "run", settings=small(), clips=CLIPS, compute=compute)
    with pytest.raises(AvshardsError, match="has a GPU, but"):
        evaluate(trained_run, devices=compute)
    (tmp_path / "video.mp4").touch()
    with pytest.raises(AvshardsError, match="has a GPU, but"):
        predict(trained_run, tmp_path / "video.mp4")


def test_the_cpu_can_be_chosen_beside_an_unusable_gpu_and_is_named(unusable_gpu, labelled_cache, tmp_path, capsys):
    train(labelled_cache, tmp_path / "run", settings=small(epochs=1), clips=CLIPS, compute=CPU, progress=True)
    assert "Training on CPU, float32, eager." in capsys.readouterr().err


def test_a_run_records_what_trained_each_of_its_steps(labelled_cache, tmp_path):
    for epochs, precision in ((1, "float32"), (2, "bfloat16")):
        compute = replace(CPU, precision=precision)
        train(labelled_cache, tmp_path, settings=small(epochs=epochs), clips=CLIPS, compute=compute)
    assert json.loads((tmp_path / "devices.json").read_text()) == [
        {"first_step": 1, "device": "CPU, float32, eager"},
        {"first_step": 6, "device": "CPU, bfloat16, eager"},
    ]


def test_without_python_h_a_gpu_trains_eagerly_unless_told_to_compile(monkeypatch, tmp_path):
    pytest.importorskip("triton")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setenv("CC", "sh")
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    compiles, obstacle = step._choose_compiling(None, GPU)
    assert not compiles and "Python.h is missing" in obstacle
    (tmp_path / "Python.h").touch()
    assert step._choose_compiling(None, GPU) == (True, None)


def test_compiling_without_a_compiler_is_refused(labelled_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(AvshardsError, match=r"there is no compiler \(no-such-compiler\).*--no-compile"):
        train(labelled_cache, tmp_path, settings=small(), clips=CLIPS, compute=replace(CPU, compile=True))
