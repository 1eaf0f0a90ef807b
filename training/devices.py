"""Choosing the CPU or a GPU, and refusing a GPU that is there but cannot be used."""

import os
import warnings
from pathlib import Path

import torch

from ..core.errors import AvshardsError

CPU = torch.device("cpu")
# NVIDIA's driver makes this file, and a container has it only if it was given a GPU.
_DRIVER_FILE = Path("/dev/nvidiactl")


def has_gpu() -> bool:
    """Whether this process has been given an NVIDIA GPU, be it one that torch can use or not."""
    if torch.version.cuda or torch.version.hip:
        # Unlike `is_available`, this also counts the GPUs of a driver that is too old for torch.
        return torch.cuda.device_count() > 0
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return _DRIVER_FILE.exists() and not is_hidden


def usable_gpu(index: int | None = None) -> torch.device:
    """The GPU of that number, by default the current one, once it has run a kernel."""
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        try:
            device = torch.device("cuda", torch.cuda.current_device() if index is None else index)
            torch.ones(1, device=device).sum().item()
        except (RuntimeError, AssertionError) as error:  # a build for CPUs alone fails an assertion
            raise AvshardsError(_why_unusable(error, complaints)) from error
    return device


def describe_device(device: torch.device) -> str:
    """Such as "NVIDIA H100 80GB HBM3", or "CPU"."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def _why_unusable(error: Exception, complaints: list[warnings.WarningMessage]) -> str:
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    if "out of memory" in cause:
        return f"The GPU is full ({cause}). Free it, pick another with CUDA_VISIBLE_DEVICES, or choose the CPU."
    # That a GPU is too old for this build of torch is said only in a warning.
    for complaint in complaints[:1]:
        cause += "; " + " ".join(str(complaint.message).split())[:200].rstrip(".")
    return (
        f"This machine has a GPU, but torch {torch.__version__} cannot use it: {cause}. Install a torch that suits "
        "the GPU and its driver, such as `pip install --force-reinstall torch torchvision torchaudio --index-url "
        "https://download.pytorch.org/whl/cu126`, or choose the CPU with CUDA_VISIBLE_DEVICES=-1."
    )
