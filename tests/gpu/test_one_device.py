from dataclasses import replace

import numpy as np
import pytest
import torch

from avshards.training import ComputeSettings, DeviceSettings, Simba, clip_loader, evaluate, train
from avshards.training.fit.step import Stepper
from avshards.training.ranks import Rank
from support.on_ranks import SCORING
from support.runs import CLIPS, small, write_labelled
from support.steps import assert_close_steps, take_steps


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return write_labelled(tmp_path_factory.mktemp("cache"))


def compute_on(device, **changes):
    return ComputeSettings(gpus=int(device.type == "cuda"), compile=False, **changes)


@pytest.mark.parametrize(
    ("precision", "compiled"), [("float32", False), ("bfloat16", False), ("float16", False), ("bfloat16", True)]
)
def test_steps_give_the_losses_and_gradients_of_a_cpu(device, steps_on_one_cpu, precision, compiled):
    if precision == "bfloat16" and device.type == "cuda" and not torch.cuda.is_bf16_supported(False):
        pytest.skip("this GPU has no bfloat16")
    steps = take_steps(Rank(0, 1, device, 0), precision=precision, compile=compiled)
    assert_close_steps(steps, steps_on_one_cpu, precision)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_a_step_never_makes_the_host_wait(cache, precision):
    gpu = torch.device("cuda", 0)
    stepper = Stepper(Simba("small"), small(), compute_on(gpu, precision=precision), Rank(0, 1, gpu, 0))
    batch = next(iter(clip_loader(cache, split="train", settings=CLIPS, pin_memory=True)))
    assert all(value.is_pinned() for name, value in batch.items() if name != "key")
    batch["class"] = batch["label"]
    stepper.step(batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = stepper.step(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses.is_cuda and losses.isfinite().all()


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_an_interrupted_run_ends_as_an_unbroken_one(device, cache, tmp_path, monkeypatch, precision):
    compute = compute_on(device, precision=precision, checkpoint_minutes=0)
    unbroken = train(cache, tmp_path / "unbroken", settings=small(), clips=CLIPS, compute=compute)
    step, remaining = Stepper.step, iter(range(7))

    def interrupted(self, batch):
        if next(remaining, None) is None:
            raise InterruptedError
        return step(self, batch)

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Stepper, "step", interrupted)
        train(cache, tmp_path / "resumed", settings=small(), clips=CLIPS, compute=compute)
    resumed = train(cache, tmp_path / "resumed", settings=small(), clips=CLIPS, compute=compute)
    for epoch, expected in zip(resumed.history, unbroken.history, strict=True):
        # cuDNN adds up gradients in no fixed order, so a GPU repeats a run only closely.
        assert (epoch.train_loss, epoch.val_loss) == pytest.approx((expected.train_loss, expected.val_loss), rel=0.02)
        assert 0 < epoch.data_wait_s < epoch.seconds


def test_a_run_learns_and_scores_as_on_a_cpu_whatever_the_batch(device, cache, tmp_path):
    run = train(cache, tmp_path, settings=small(epochs=8), clips=CLIPS, compute=compute_on(device))
    assert run.best.val_loss < run.history[0].val_loss / 2
    expected = evaluate(run, settings=SCORING, devices=DeviceSettings(gpus=0)).scores
    for batch_size in (1, 16):
        scores = evaluate(run, settings=replace(SCORING, batch_size=batch_size), devices=compute_on(device)).scores
        np.testing.assert_allclose(scores["score"], expected["score"], atol=1e-5)
