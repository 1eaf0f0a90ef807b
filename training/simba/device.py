"""Putting the model and a batch on a device."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ...core.memory import keep_all_freed_memory
from .model import Simba

INPUTS = ("video", "frame_mask", "mel", "mel_mask")


def place_model(model: Simba, device: torch.device) -> Simba:
    model.to(device)
    model.video.to(memory_format=torch.channels_last_3d)
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    elif model.size == "full":
        keep_all_freed_memory()  # a step frees gigabytes of activations
    return model


def model_inputs(batch: Mapping[str, Any], device: torch.device) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
    """The arguments of `Simba.forward`. Whether a frame is padded is decided here, so that a GPU need not wait."""
    video, frame_mask, mel, mel_mask = (batch[name].to(device, non_blocking=True) for name in INPUTS)
    return video, None if batch["frame_mask"].all() else frame_mask, mel, mel_mask
