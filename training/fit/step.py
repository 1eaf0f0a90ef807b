"""One optimiser step, set up as the device runs it fastest."""

import importlib.util
import os
import shutil
import sysconfig
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...core.errors import AvshardsError
from ..process_state import temporarily
from ..ranks import Rank
from ..settings import ComputeSettings, TrainSettings
from ..simba.device import model_inputs, place_model
from ..simba.losses import clip_losses
from ..simba.model import Simba
from .batch_norm import sync_batch_norm

# The compute capability of Volta.
_OLDEST_FOR_TRITON = (7, 0)


class Stepper:
    def __init__(self, model: Simba, settings: TrainSettings, compute: ComputeSettings, rank: Rank) -> None:
        self.device = device = rank.device
        self.precision = _precision(compute.precision, device, settings.size)
        if compute.sync_batch_norm and rank.world_size > 1:
            sync_batch_norm(model)
        self.model = place_model(model, device)
        self.compiled, self.compile_obstacle = _compiles(compute.compile, device)
        if self.compiled:
            # Only frames have one shape from batch to batch. In place, so that parameter names stay as they are.
            model.video.compile(dynamic=False)
        self._parallel: nn.Module = model
        if rank.world_size > 1:
            # The strides differ only along axes of length 1, so the memory is laid out the same.
            warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
            ids = [device.index] if device.type == "cuda" else None
            self._parallel = nn.parallel.DistributedDataParallel(model, ids, gradient_as_bucket_view=True)
        self.optimizer = torch.optim.AdamW(
            model.parameters(), settings.learning_rate, eps=1e-8, weight_decay=settings.weight_decay, fused=True
        )
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.precision == torch.float16)

    @temporarily(torch.backends.cudnn, "benchmark", True)
    def step(self, batch: Mapping[str, Any]) -> Tensor:
        """Learn from this rank's part of a batch. Returns its mean losses [3], without waiting for the device."""
        self._parallel.train()
        losses = self._losses(self._parallel, batch).mean(0)
        self.scaler.scale(losses.sum()).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return losses.detach()

    @torch.no_grad()
    @temporarily(torch.backends.cudnn, "benchmark", True)
    def validate(self, batch: Mapping[str, Any]) -> Tensor:
        """The summed losses [3]. No rank waits for another here, so their numbers of batches may differ."""
        self.model.eval()
        with torch.compiler.set_stance("force_eager"):  # each odd last batch would be compiled anew
            return self._losses(self.model, batch).sum(0)

    def _losses(self, model: nn.Module, batch: Mapping[str, Any]) -> Tensor:
        with torch.autocast(self.device.type, self.precision, enabled=self.precision != torch.float32):
            outputs = model(*model_inputs(batch, self.device))
        names = ("label", "video_fake", "audio_fake", "class", "mel_mask")
        return clip_losses(outputs, {name: batch[name].to(self.device, non_blocking=True) for name in names})


def _precision(asked: str, device: torch.device, size: str) -> torch.dtype:
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        if asked == "bfloat16" and not native:
            raise AvshardsError("precision is bfloat16, which this GPU lacks; choose float16 or auto.")
        fastest = torch.bfloat16 if native else torch.float16
    else:
        # Without instructions for it bfloat16 is many times slower, and the small size is too narrow to gain.
        native = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
        fastest = torch.bfloat16 if native and size == "full" else torch.float32
    return fastest if asked == "auto" else getattr(torch, asked)


def _compiles(asked: bool | None, device: torch.device) -> tuple[bool, str | None]:
    """Whether to compile; and where that is the default but cannot be done, why."""
    wanted = device.type == "cuda" if asked is None else asked
    if not wanted:
        return False, None
    obstacle = compile_obstacle(device)
    if obstacle and asked:
        raise AvshardsError(f"compile is on, but {obstacle}. Mend that, or give --no-compile.")
    return obstacle is None, obstacle


def compile_obstacle(device: torch.device) -> str | None:
    """Why `torch.compile` cannot work for `device` on this machine; None where it can."""
    if device.type == "cuda":
        if not importlib.util.find_spec("triton"):
            return "Triton is not installed"
        if torch.cuda.get_device_capability(device) < _OLDEST_FOR_TRITON:
            return "this GPU is too old for Triton"
        compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    else:
        compilers = [os.environ.get("CXX", "g++")]
    if not any(map(shutil.which, compilers)):
        return f"there is no compiler ({' or '.join(compilers)})"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Python.h is missing (on Debian and Ubuntu it is in python3-dev)"
    return None
