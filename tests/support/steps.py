"""Seeded batches and models, and a few optimiser steps on them, for comparing one way of training with another."""

from dataclasses import dataclass

import torch

from avshards.training import ComputeSettings, Simba
from avshards.training.fit.step import Stepper

from .runs import small

# The relative error allowed in losses and statistics, and in gradients. On clips of noise, rounding flips a few ReLUs,
# so a gradient errs by about the square root of the precision: 0.1 in float16 and 0.3 in bfloat16, on a CPU.
TOLERANCES = {"float32": (1e-3, 1e-2), "float16": (1e-2, 0.2), "bfloat16": (1e-2, 0.45)}


def random_batch(count=4, frames=8, columns=48):
    torch.manual_seed(1)
    return dict.fromkeys(("label", "video_fake", "audio_fake", "class"), torch.arange(count) % 2) | {
        "video": torch.randint(256, (count, frames, 16, 16, 3), dtype=torch.uint8),
        "frame_mask": torch.ones(count, frames, dtype=torch.bool),
        "mel": torch.randn(count, 64, columns),
        "mel_mask": torch.ones(count, columns, dtype=torch.bool),
    }


def padded_batch():
    """Only the last clip is padded, so that one rank has a mask to apply and the others have none."""
    batch = random_batch(8)
    batch["frame_mask"][-1, 5:] = batch["mel_mask"][-1, 30:] = False
    return batch


def without_dropout(model):
    """Its draws differ between devices, between ranks, and when compiled."""
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
        elif isinstance(module, torch.nn.MultiheadAttention):
            module.dropout = 0
    return model


@dataclass
class Steps:
    losses: torch.Tensor  # of each step, over all ranks
    gradients: dict  # of the first step
    statistics: dict  # batch norm's running means and variances after the first step


def take_steps(rank, *, count=4, **compute):
    """Every rank takes its share of one batch, again and again."""
    torch.manual_seed(0)
    stepper = Stepper(without_dropout(Simba("small")), small(learning_rate=1e-3), ComputeSettings(**compute), rank)
    if stepper.scaler.is_enabled():  # the usual first scale overflows, and those steps would be skipped
        stepper.scaler = torch.amp.GradScaler(rank.device.type, init_scale=256)
    batch = {name: tensor.chunk(rank.world_size)[rank.number] for name, tensor in padded_batch().items()}
    gradients, statistics = {}, {}

    def note_first_step(optimizer, *_):
        if not gradients:  # the fused optimiser has unscaled them by now
            gradients.update({name: weight.grad.cpu().clone() for name, weight in stepper.model.named_parameters()})
            statistics.update({n: b.cpu().clone() for n, b in stepper.model.named_buffers() if "running" in n})

    stepper.optimizer.register_step_post_hook(note_first_step)
    # TF32 has the precision of float16, which would hide a small fault in float32.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        losses = torch.stack([rank.sum(stepper.step(batch)).sum() for _ in range(count)])
    return Steps(losses.cpu() / rank.world_size, gradients, statistics)


def assert_close_steps(steps, expected, precision="float32"):
    tolerance, gradient_tolerance = TOLERANCES[precision]
    assert expected.losses[-1] < 0.9 * expected.losses[0]
    torch.testing.assert_close(steps.losses, expected.losses, rtol=tolerance, atol=0)
    for encoder in ("video.", "audio."):
        assert relative_error(steps.gradients, expected.gradients, encoder) < gradient_tolerance
        assert relative_error(steps.statistics, expected.statistics, encoder) < tolerance


def relative_error(tensors, expected, prefix):
    """Over all the tensors whose names start with `prefix`, taken as one vector."""
    names = [name for name in expected if name.startswith(prefix)]
    one, other = (torch.cat([named[name].flatten() for name in names]) for named in (tensors, expected))
    return ((one - other).norm() / other.norm()).item()
