"""Choosing the CPU or a GPU, and refusing a GPU that is there but cannot be used."""

import os
import warnings
from pathlib import Path

import torch

from ..core.errors import AvshardsError
from .settings import DeviceSettings

CPU = torch.device("cpu")
# NVIDIA's driver makes this file, and a container has it only if it was given a GPU.
_DRIVER_FILE = Path("/dev/nvidiactl")
# The most loader workers that a rank gets unasked, so that a large machine is not filled with idle threads.
_MOST_LOADER_WORKERS = 8
# On a CPU the model needs the cores more than the loader does.
_CORES_PER_LOADER_WORKER_ON_CPU = 4
# torch's warning about a GPU is a paragraph, and our message is one line.
_MOST_WARNING_CHARACTERS = 200


def choose_device(settings: DeviceSettings, local_rank: int | None) -> torch.device:
    """Choose a rank's device: a GPU wherever there is one, unless `settings` ask for the CPU.

    Args:
        settings: The devices that the user asked for.
        local_rank: The rank's number on its machine, which is also that of its GPU. None takes the current GPU.

    Raises:
        AvshardsError: That GPU is not there, or torch cannot use it.
    """
    is_cpu_asked = settings.gpus == 0 or settings.cpu_ranks is not None
    if is_cpu_asked or (settings.gpus is None and not has_gpu()):
        return CPU
    index = local_rank or 0
    num_found = torch.cuda.device_count()
    # A GPU that torch does not count is one that it cannot use, and `usable_gpu` says why.
    is_uncounted = num_found == 0 and has_gpu()
    if index >= num_found and not is_uncounted:
        raise AvshardsError(
            f"Local rank {index} has no GPU, as torch finds {num_found} on its machine; "
            "start one rank for each GPU, or choose the CPU with --gpus 0."
        )
    return usable_gpu(local_rank)


def default_loader_workers(device: torch.device, cores: int) -> int:
    """How many loader workers suit a rank that computes on `device` and has `cores` to itself."""
    if device.type == "cuda":
        spare_cores = max(1, cores - 1)  # one core feeds the GPU
        return min(spare_cores, _MOST_LOADER_WORKERS)
    return min(cores // _CORES_PER_LOADER_WORKER_ON_CPU, _MOST_LOADER_WORKERS)


def has_gpu() -> bool:
    """Whether this process has been given an NVIDIA GPU, be it one that torch can use or not."""
    if torch.version.cuda or torch.version.hip:
        # Unlike `is_available`, this also counts the GPUs of a driver that is too old for torch.
        return torch.cuda.device_count() > 0
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return _DRIVER_FILE.exists() and not is_hidden


def usable_gpu(index: int | None = None) -> torch.device:
    """Return the GPU of that number, by default the current one, once it has run a kernel.

    Raises:
        AvshardsError: It cannot run one. The message gives the cause and the remedy.
    """
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            device = torch.device("cuda", torch.cuda.current_device() if index is None else index)
            torch.ones(1, device=device).sum().item()
        except (RuntimeError, AssertionError) as error:  # a build for CPUs alone fails an assertion
            raise AvshardsError(_why_unusable(error, warned)) from error
    return device


def describe_device(device: torch.device) -> str:
    """Name a device, such as "NVIDIA H100 80GB HBM3", or "CPU"."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def _why_unusable(error: Exception, warned: list[warnings.WarningMessage]) -> str:
    first_line, _, _ = str(error).strip().partition("\n")
    cause = first_line.rstrip(".")
    if "out of memory" in cause:
        return f"The GPU is full ({cause}). Free it, pick another with CUDA_VISIBLE_DEVICES, or choose the CPU."
    # That a GPU is too old for this build of torch is said only in a warning.
    if warned:
        warning = " ".join(str(warned[0].message).split())
        cause += "; " + warning[:_MOST_WARNING_CHARACTERS].rstrip(".")
    return (
        f"This machine has a GPU, but torch {torch.__version__} cannot use it: {cause}. Install a torch that suits "
        "the GPU and its driver, such as `pip install --force-reinstall torch torchvision torchaudio --index-url "
        "https://download.pytorch.org/whl/cu126`, or choose the CPU with CUDA_VISIBLE_DEVICES=-1."
    )
