"""Putting the model and a batch on a device."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ...core.memory import keep_all_freed_memory
from .model import Simba

# The entries of a batch that `Simba.forward` takes, in its order.
INPUTS = ("video", "frame_mask", "mel", "mel_mask")


def place_model(model: Simba, device: torch.device) -> Simba:
    """Move `model` to `device` in place, with the memory layout in which its convolutions run fastest."""
    model.to(device)
    model.video.to(memory_format=torch.channels_last_3d)
    if device.type != "cuda" and model.size == "full":
        keep_all_freed_memory()  # a step frees gigabytes of activations
    return model


def model_inputs(batch: Mapping[str, Any], device: torch.device) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
    """Copy the arguments of `Simba.forward` to `device`, without waiting for it."""
    video, frame_mask, mel, mel_mask = (batch[name].to(device, non_blocking=True) for name in INPUTS)
    # The host's copy of the mask is asked, since reading a GPU's would make the host wait.
    is_any_frame_padded = not batch["frame_mask"].all()
    return video, frame_mask if is_any_frame_padded else None, mel, mel_mask
