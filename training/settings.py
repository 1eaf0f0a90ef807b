"""The settings of training: the recipe, which a run keeps for life, and the hardware, which may change."""

from dataclasses import dataclass
from typing import Literal

from ..core.errors import AvshardsError
from ..core.settings import check_settings, setting

# The side in pixels of the frames that the small size trains on, unless `frame_size` is given.
SMALL_FRAME_SIZE = 32
# On Ray, a rank on a GPU reserves a core for itself and one for each of these, unless `workers` is given.
_GPU_LOADER_WORKERS_ON_RAY = 3


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """What is trained, on which videos and how. The defaults are the paper's recipe."""

    variant: Literal["binary", "multiclass"] = setting("binary", "What the fused head tells apart.")
    size: Literal["full", "small"] = setting(
        "full", f"small is for CPUs: narrow, shallow, from random weights, on {SMALL_FRAME_SIZE}-pixel frames."
    )
    weights: str | None = setting(
        None, "The video encoder's start: kinetics (the full size's default), a file of those weights, or none."
    )
    protocol: str = setting("standard", "Which manipulations are held out; `avshards protocols` lists them.")
    where: str | None = setting(None, "An SQL condition on the manifest that training and validation videos meet.")
    batch_size: int = setting(16, "Clips in a step, over all ranks together.", minimum=1)
    epochs: int = setting(40, "The most epochs. A finished run continues if this is raised.", minimum=1)
    learning_rate: float = setting(1e-4, "AdamW's first learning rate.", minimum=0, maximum=1)
    weight_decay: float = setting(0.05, "AdamW's weight decay.", minimum=0, maximum=1)
    plateau_patience: int = setting(
        4, "The rate falls tenfold after more epochs than this without a lower validation loss.", minimum=0
    )
    stop_patience: int = setting(8, "Stop after this many epochs without a lower validation loss.", minimum=1)
    seed: int = setting(0, "Seeds the weights, the order, the jitter and dropout.", minimum=0, maximum=2**32 - 1)

    def __post_init__(self) -> None:
        check_settings(self)
        if self.size == "small" and self.weights not in (None, "none"):
            raise AvshardsError(f"weights is {self.weights!r}, but only the full size can start from Kinetics weights.")

    @property
    def starting_weights(self) -> str:
        """`weights`, or else the default of this size."""
        if self.weights:
            return self.weights
        return "kinetics" if self.size == "full" else "none"


@dataclass(frozen=True, kw_only=True)
class DeviceSettings:
    """The devices that training or evaluation runs on. Each device gets one process, called a rank."""

    gpus: int | None = setting(None, "GPUs to use, a rank on each; 0 is the CPU. By default one, if any.", minimum=0)
    cpu_ranks: int | None = setting(None, "Run this many ranks on the CPU instead.", minimum=1, maximum=256)
    workers: int | None = setting(None, "Loader workers for each rank. By default as the cores allow.", minimum=0)

    def __post_init__(self) -> None:
        check_settings(self)
        if self.gpus and self.cpu_ranks:
            raise AvshardsError("Give gpus or cpu_ranks, not both.")

    @property
    def asked_ranks(self) -> int | None:
        """The number of ranks that was given, on GPUs or on the CPU; None where it is left open."""
        return self.gpus or self.cpu_ranks


@dataclass(frozen=True, kw_only=True)
class ComputeSettings(DeviceSettings):
    """Where and how one start of a training computes. A resumed run may be given others."""

    address: str | None = setting(None, "Train on this Ray cluster, with Ray Train: HOST:PORT or auto.")
    precision: Literal["auto", "float32", "bfloat16", "float16"] = setting(
        "auto", "Mixed precision. auto takes the fastest that the device has."
    )
    compile: bool | None = setting(None, "Compile the video encoder. By default on a GPU.")
    sync_batch_norm: bool = setting(True, "On several ranks, normalise over the whole batch.")
    checkpoint_minutes: float = setting(5, "Time between checkpoints within an epoch; 0 is every step.", minimum=0)


def loader_workers_on_ray(settings: DeviceSettings, *, on_gpus: bool) -> int:
    """The loader workers for which each rank reserves cores on a Ray cluster."""
    if settings.workers is not None:
        return settings.workers
    return _GPU_LOADER_WORKERS_ON_RAY if on_gpus else 0
