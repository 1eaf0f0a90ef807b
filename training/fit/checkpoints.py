"""All that a stopped run needs to go on, in one file that is replaced whole or not at all."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from ...core.errors import AvshardsError
from ...core.storage import Location
from ..loader.clips import ClipLoader
from ..runs import HISTORY_FILE, MODEL_FILE, Epoch, load_run
from .step import Stepper

CHECKPOINT_FILE = "checkpoint.safetensors"
_STATE = "state/json"


@dataclass
class Tally:
    """Sums over the steps taken so far in an epoch."""

    steps: int = 0
    loss: float = 0
    seconds: float = 0
    data_wait_s: float = 0


@dataclass
class Progress:
    history: list[Epoch] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)

    @property
    def steps(self) -> int:
        return self.tally.steps + (self.history[-1].steps if self.history else 0)


def save_model(run: Location, model: torch.nn.Module) -> None:
    _save(run / MODEL_FILE, model.state_dict())


def save_checkpoint(
    run: Location, model: torch.nn.Module, loader: ClipLoader, progress: Progress, stepper: Stepper | None = None
) -> None:
    """There is no `stepper` before the first step."""
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    state = asdict(progress) | {"loader": loader.state_dict(), "scaler": {}}
    if stepper:
        state["scaler"] = stepper.scaler.state_dict()
        for name, parameter in model.named_parameters():
            tensors |= {f"{kind}/{name}": tensor for kind, tensor in stepper.optimizer.state.get(parameter, {}).items()}
    tensors[_STATE] = torch.tensor(list(json.dumps(state).encode()), dtype=torch.uint8)
    _save(run / CHECKPOINT_FILE, tensors)


def holds_steps(run: Location) -> bool:
    """Whether there is a checkpoint, other than that of the untrained model."""
    try:
        state = _state(safetensors.torch.load((run / CHECKPOINT_FILE).read_bytes())[_STATE])
        return bool(state["history"] or state["tally"]["steps"])
    except FileNotFoundError:
        return False
    except (safetensors.SafetensorError, KeyError, ValueError):
        return True  # `load_checkpoint` reports the damage


def load_checkpoint(run: Location, stepper: Stepper, loader: ClipLoader) -> Progress:
    file = run / CHECKPOINT_FILE
    try:
        tensors = safetensors.torch.load(file.read_bytes())
        state = _state(tensors.pop(_STATE))
        groups: dict[str, dict[str, Tensor]] = {}
        for name, tensor in tensors.items():
            kind, _, rest = name.partition("/")
            groups.setdefault(kind, {})[rest] = tensor
        stepper.model.load_state_dict(groups.pop("model"))
        for name, parameter in stepper.model.named_parameters() if groups else ():
            # The fused optimiser needs its moments laid out as their parameter is, and its counters on the device.
            moments = {kind: torch.empty_like(parameter).copy_(groups[kind][name]) for kind in groups if kind != "step"}
            stepper.optimizer.state[parameter] = moments | {
                "step": groups["step"][name].to(parameter.device, copy=True)
            }
        progress = Progress([Epoch(**epoch) for epoch in state["history"]], Tally(**state["tally"]))
    except (FileNotFoundError, safetensors.SafetensorError, RuntimeError, KeyError, ValueError, TypeError) as error:
        raise AvshardsError(f"{file} is missing or damaged; restore it, or train into a new folder.") from error
    # The history is written after the checkpoint. Going on from an older one would overwrite a later, better model.
    if len(progress.history) < len(load_run(run).history):
        raise AvshardsError(f"{file} is older than {HISTORY_FILE}; restore the latest, or train into a new folder.")
    if state["scaler"]:
        stepper.scaler.load_state_dict(state["scaler"])
    loader.load_state_dict(state["loader"])
    return progress


def _state(stored: Tensor) -> dict[str, Any]:
    return json.loads(stored.numpy().tobytes())


def _save(file: Location, tensors: dict[str, Tensor]) -> None:
    file.write_bytes(safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}))
