"""All that a stopped run needs to go on, in one file that is replaced whole or not at all.

The file is safetensors, and each tensor is named `GROUP/NAME`. The group `model` holds the weights. AdamW's groups
`step`, `exp_avg` and `exp_avg_sq` hold its state for each parameter. What is not a tensor, such as the history and the
loader's position, is JSON stored as the bytes of `state/json`.
"""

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
_JSON_TENSOR = "state/json"
_MODEL_GROUP = "model"
_STEP_COUNTER_GROUP = "step"

# Tensors by group, and within it by name.
_Groups = dict[str, dict[str, Tensor]]


@dataclass
class Tally:
    """Sums over the steps taken so far in an epoch."""

    steps: int = 0
    loss: float = 0
    seconds: float = 0
    data_wait_s: float = 0


@dataclass
class TrainingState:
    """How far a run has come: its finished epochs, and the one under way."""

    history: list[Epoch] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)

    @property
    def steps(self) -> int:
        """The steps taken since the run began."""
        in_finished_epochs = self.history[-1].steps if self.history else 0
        return in_finished_epochs + self.tally.steps


def save_model(run: Location, model: torch.nn.Module) -> None:
    """Store `model` as the weights that the run keeps."""
    _save_tensors(run / MODEL_FILE, model.state_dict())


def save_checkpoint(
    run: Location, model: torch.nn.Module, loader: ClipLoader, state: TrainingState, stepper: Stepper | None = None
) -> None:
    """Replace the run's checkpoint.

    Args:
        run: The run's folder.
        model: The model with its latest weights.
        loader: The loader of the train split, whose position is stored.
        state: How far the run has come.
        stepper: It holds the optimiser and the gradient scaler. There is none before the first step.
    """
    tensors = {f"{_MODEL_GROUP}/{name}": tensor for name, tensor in model.state_dict().items()}
    values = asdict(state) | {"loader": loader.state_dict(), "scaler": {}}
    if stepper:
        tensors |= _optimizer_tensors(stepper)
        values["scaler"] = stepper.scaler.state_dict()
    tensors[_JSON_TENSOR] = _encode_json(values)
    _save_tensors(run / CHECKPOINT_FILE, tensors)


def holds_steps(run: Location) -> bool:
    """Whether there is a checkpoint, other than that of the untrained model."""
    try:
        _, values = _read_checkpoint(run / CHECKPOINT_FILE)
        return bool(values["history"] or values["tally"]["steps"])
    except FileNotFoundError:
        return False
    except (safetensors.SafetensorError, KeyError, ValueError):
        return True  # `load_checkpoint` reports the damage


def load_checkpoint(run: Location, stepper: Stepper, loader: ClipLoader) -> TrainingState:
    """Put `stepper` and `loader` back as they were at the run's checkpoint.

    Returns:
        How far the run had come by then.

    Raises:
        AvshardsError: The checkpoint is missing, damaged or older than the run's history.
    """
    file = run / CHECKPOINT_FILE
    try:
        groups, values = _read_checkpoint(file)
        stepper.model.load_state_dict(groups.pop(_MODEL_GROUP))
        if groups:  # the optimiser has no state before the first step
            _restore_optimizer(stepper, groups)
        history = [Epoch(**epoch) for epoch in values["history"]]
        state = TrainingState(history, Tally(**values["tally"]))
    except (FileNotFoundError, safetensors.SafetensorError, RuntimeError, KeyError, ValueError, TypeError) as error:
        raise AvshardsError(f"{file} is missing or damaged; restore it, or train into a new folder.") from error
    # The history is written after the checkpoint. Going on from an older one would overwrite a later, better model.
    if len(state.history) < len(load_run(run).history):
        raise AvshardsError(f"{file} is older than {HISTORY_FILE}; restore the latest, or train into a new folder.")
    if values["scaler"]:
        stepper.scaler.load_state_dict(values["scaler"])
    loader.load_state_dict(values["loader"])
    return state


def _optimizer_tensors(stepper: Stepper) -> dict[str, Tensor]:
    tensors = {}
    for name, parameter in stepper.model.named_parameters():
        for group, tensor in stepper.optimizer.state.get(parameter, {}).items():
            tensors[f"{group}/{name}"] = tensor
    return tensors


def _restore_optimizer(stepper: Stepper, groups: _Groups) -> None:
    """The fused optimiser needs its moments laid out as their parameter is, and its counters on the device."""
    moment_groups = [group for group in groups if group != _STEP_COUNTER_GROUP]
    for name, parameter in stepper.model.named_parameters():
        restored = {group: torch.empty_like(parameter).copy_(groups[group][name]) for group in moment_groups}
        step_counter = groups[_STEP_COUNTER_GROUP][name]
        restored[_STEP_COUNTER_GROUP] = step_counter.to(parameter.device, copy=True)
        stepper.optimizer.state[parameter] = restored


def _read_checkpoint(file: Location) -> tuple[_Groups, dict[str, Any]]:
    """A checkpoint's tensors, and the values in its JSON."""
    tensors = safetensors.torch.load(file.read_bytes())
    values = _decode_json(tensors.pop(_JSON_TENSOR))
    groups: _Groups = {}
    for full_name, tensor in tensors.items():
        group, _, name = full_name.partition("/")
        groups.setdefault(group, {})[name] = tensor
    return groups, values


def _encode_json(values: dict[str, Any]) -> Tensor:
    return torch.tensor(list(json.dumps(values).encode()), dtype=torch.uint8)


def _decode_json(stored: Tensor) -> dict[str, Any]:
    return json.loads(stored.numpy().tobytes())


def _save_tensors(file: Location, tensors: dict[str, Tensor]) -> None:
    storable = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    file.write_bytes(safetensors.torch.save(storable))
