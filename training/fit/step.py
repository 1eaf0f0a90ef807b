"""One optimiser step, set up as the device runs it fastest."""

import importlib.util
import os
import shutil
import sysconfig
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...core.errors import AvshardsError
from ...core.overrides import replaced_attribute
from ..ranks import Rank
from ..settings import ComputeSettings, TrainSettings
from ..simba.device import model_inputs, place_model
from ..simba.losses import LOSS_INPUTS, clip_losses
from ..simba.model import Simba
from .batch_norm import sync_batch_norm

# The compute capability of Volta.
_OLDEST_FOR_TRITON = (7, 0)
# Either of these lets a CPU compute in bfloat16. Without them it is many times slower than float32.
_BFLOAT16_INSTRUCTIONS = ("avx512_bf16", "amx_bf16")


class Stepper:
    """Holds a model on a rank's device, with its optimiser, and trains or validates it on one batch at a time.

    Attributes:
        precision: The type that autocast computes in.
        compiled: Whether the video encoder is compiled.
        compile_obstacle: Why it is not, where it would be by default.
    """

    def __init__(self, model: Simba, settings: TrainSettings, compute: ComputeSettings, rank: Rank) -> None:
        """
        Raises:
            AvshardsError: `compute` asks for a precision or for compiling, and this machine cannot give it.
        """
        self.device = rank.device
        self.precision = _choose_precision(compute.precision, self.device, settings.size)
        self.compiled, self.compile_obstacle = _choose_compiling(compute.compile, self.device)

        if compute.sync_batch_norm and rank.world_size > 1:
            sync_batch_norm(model)
        self.model = place_model(model, self.device)
        if self.compiled:
            # Only frames have one shape from batch to batch. In place, so that parameter names stay as they are.
            model.video.compile(dynamic=False)
        self._parallel_model = _parallelise(model, rank)

        self.optimizer = torch.optim.AdamW(
            model.parameters(), lr=settings.learning_rate, eps=1e-8, weight_decay=settings.weight_decay, fused=True
        )
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.precision == torch.float16)

    @property
    def learning_rate(self) -> float:
        (all_parameters,) = self.optimizer.param_groups
        return all_parameters["lr"]

    def step(self, batch: Mapping[str, Any]) -> Tensor:
        """Learn from this rank's part of a batch. Returns its mean losses [3], without waiting for the device."""
        self._parallel_model.train()
        with _cudnn_autotuning():
            losses = self._clip_losses(self._parallel_model, batch).mean(dim=0)
            self.scaler.scale(losses.sum()).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return losses.detach()

    @torch.no_grad()
    def validate(self, batch: Mapping[str, Any]) -> Tensor:
        """Return a batch's summed losses [3]. No rank waits for another, so their numbers of batches may differ."""
        self.model.eval()
        # Eagerly, or each odd last batch would be compiled anew.
        with _cudnn_autotuning(), torch.compiler.set_stance("force_eager"):
            return self._clip_losses(self.model, batch).sum(dim=0)

    def _clip_losses(self, model: nn.Module, batch: Mapping[str, Any]) -> Tensor:
        with torch.autocast(self.device.type, self.precision, enabled=self.precision != torch.float32):
            outputs = model(*model_inputs(batch, self.device))
        targets = {name: batch[name].to(self.device, non_blocking=True) for name in LOSS_INPUTS}
        return clip_losses(outputs, targets)


def _cudnn_autotuning() -> AbstractContextManager[None]:
    """Within it, cuDNN times its algorithms on each new shape, and remembers the fastest for later steps."""
    return replaced_attribute(torch.backends.cudnn, "benchmark", True)


def _parallelise(model: Simba, rank: Rank) -> nn.Module:
    """The model as training calls it, so that its gradients are averaged over the ranks."""
    if rank.world_size == 1:
        return model
    device_ids = [rank.device.index] if rank.on_gpu else None
    return nn.parallel.DistributedDataParallel(model, device_ids, gradient_as_bucket_view=True)


def _choose_precision(asked: str, device: torch.device, size: str) -> torch.dtype:
    if asked == "auto":
        return _fastest_precision(device, size)
    if asked == "bfloat16" and device.type == "cuda" and not _has_bfloat16(device):
        raise AvshardsError("precision is bfloat16, which this GPU lacks; choose float16 or auto.")
    return getattr(torch, asked)


def _fastest_precision(device: torch.device, size: str) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if _has_bfloat16(device) else torch.float16
    if size == "small":  # too narrow to gain on a CPU
        return torch.float32
    return torch.bfloat16 if _has_bfloat16(device) else torch.float32


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in _BFLOAT16_INSTRUCTIONS)


def _choose_compiling(asked: bool | None, device: torch.device) -> tuple[bool, str | None]:
    """Whether to compile; and where that is the default but cannot be done, why."""
    is_default = device.type == "cuda"
    is_wanted = is_default if asked is None else asked
    if not is_wanted:
        return False, None
    obstacle = compile_obstacle(device)
    if obstacle is None:
        return True, None
    if asked:
        raise AvshardsError(f"compile is on, but {obstacle}. Mend that, or give --no-compile.")
    return False, obstacle


def compile_obstacle(device: torch.device) -> str | None:
    """Why `torch.compile` cannot work for `device` on this machine; None where it can."""
    if device.type == "cuda":
        if not importlib.util.find_spec("triton"):
            return "Triton is not installed"
        if torch.cuda.get_device_capability(device) < _OLDEST_FOR_TRITON:
            return "this GPU is too old for Triton"
    compilers = _compilers_sought(device)
    if not any(shutil.which(compiler) for compiler in compilers):
        return f"there is no compiler ({' or '.join(compilers)})"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Python.h is missing (on Debian and Ubuntu it is in python3-dev)"
    return None


def _compilers_sought(device: torch.device) -> list[str]:
    """Triton needs a C compiler for a GPU, and torch a C++ compiler for a CPU."""
    if device.type != "cuda":
        return [os.environ.get("CXX", "g++")]
    if "CC" in os.environ:
        return [os.environ["CC"]]
    return ["gcc", "clang"]
