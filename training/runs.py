"""A run's folder: its record, its history and its model.

It holds JSON and safetensors alone, so that loading one executes no code. docs/training.md describes the format.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

import safetensors.torch
import torch

from ..core.errors import AvshardsError
from ..core.records import load_record, write_json
from ..core.settings import settings_from
from ..core.storage import Location, Place
from ..manifests.seen import Seen
from ..pipeline.settings import PreprocessSettings
from .loader.rates import AudioFormat
from .loader.settings import ClipSettings
from .settings import TrainSettings
from .simba.model import Simba

# A run of a higher format is refused. Format 2 adds `admits_bystanders` to the record.
FORMAT_VERSION = 2
RUN_FILE = "run.json"
MODEL_FILE = "model.safetensors"
HISTORY_FILE = "history.json"
DEVICES_FILE = "devices.json"

# What reading raises on a file that is not JSON, or whose JSON has another shape.
_SIGNS_OF_DAMAGE = (ValueError, KeyError, TypeError)


@dataclass(frozen=True)
class TrainedCache:
    """A cache that a run was trained on, and the split that it had then."""

    location: str
    split_fingerprint: str
    split_policy: str | None


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """What is fixed when a run starts. It is stored as run.json."""

    format_version: int = FORMAT_VERSION
    settings: TrainSettings
    clips: ClipSettings
    preprocessing: PreprocessSettings  # of the first cache
    largest_source_px: int  # the longest side among that cache's videos
    caches: list[TrainedCache]
    audio: AudioFormat
    mel_mean: float  # with the deviation, it normalises the model's log-mels
    mel_deviation: float
    classes: list[str]  # real, then each manipulation in the training split
    left_out: dict[str, int]  # of the training split, by reason
    libraries: dict[str, str]  # their versions, by name
    train: Seen  # the people and files in the training split
    val: Seen
    videos_digest: str  # of the labels and stored samples of both splits
    # Whether one subject among several faces counts as one face. Not where the run began before its caches told.
    admits_bystanders: bool = False

    def new_model(self) -> Simba:
        """Build the run's model with random weights, drawn from its seed. torch's generator is left as it was."""
        classes = len(self.classes) if self.settings.variant == "multiclass" else None
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self.settings.seed)
            return Simba(self.settings.size, classes=classes, mel_mean=self.mel_mean, mel_deviation=self.mel_deviation)


@dataclass(frozen=True)
class Epoch:
    """A finished epoch, as history.json lists it. Each loss is the sum of the three heads' means."""

    number: int  # from 1
    steps: int  # since the run began
    train_loss: float
    val_loss: float
    learning_rate: float
    seconds: float  # of training, without validation and checkpoints
    data_wait_s: float  # the part of them in which the leader's device had no batch


@dataclass(frozen=True)
class Run:
    """A training run, finished or not, as it stood when it was loaded."""

    location: Location
    record: RunRecord
    history: list[Epoch]

    @property
    def best(self) -> Epoch:
        """The epoch whose weights the run keeps."""
        return best_epoch(self.history)

    @property
    def finished(self) -> bool:
        """Whether the run has stopped early, or has reached its number of epochs."""
        return is_finished(self.history, self.record.settings)

    @property
    def data_wait_share(self) -> float:
        """The share of the training time that was spent waiting for batches, from 0 to 1."""
        waited_s = sum(epoch.data_wait_s for epoch in self.history)
        total_s = sum(epoch.seconds for epoch in self.history)
        return waited_s / total_s

    def load_model(self) -> Simba:
        """Load the model of the best epoch, on the CPU and ready to score.

        Raises:
            AvshardsError: No epoch has finished yet, or the file of weights is damaged.
        """
        model = self.record.new_model()
        file = self.location / MODEL_FILE
        try:
            model.load_state_dict(safetensors.torch.load(file.read_bytes()))
        except FileNotFoundError:
            raise AvshardsError(f"{self.location} has no {MODEL_FILE} yet; train it for a whole epoch first.") from None
        except (safetensors.SafetensorError, RuntimeError) as error:
            raise AvshardsError(f"{file} is damaged, or holds the weights of another run.") from error
        return model.eval()


def best_epoch(history: list[Epoch]) -> Epoch:
    """The first epoch with the lowest validation loss."""
    return min(history, key=lambda epoch: epoch.val_loss)


def describe_last(history: list[Epoch]) -> str:
    """Word the last epoch of `history` as one line of progress."""
    epoch = history[-1]
    mark = " (best)" if best_epoch(history) is epoch else ""
    return (
        f"Epoch {epoch.number}: loss {epoch.train_loss:.4f}, validation {epoch.val_loss:.4f}{mark}, "
        f"{epoch.seconds:.1f} s, {epoch.data_wait_s / epoch.seconds:.0%} of it waiting for data"
    )


def is_finished(history: list[Epoch], settings: TrainSettings) -> bool:
    """Whether training ends after `history`, by early stopping or at its number of epochs."""
    if not history:
        return False
    epochs_since_best = len(history) - best_epoch(history).number
    return epochs_since_best >= settings.stop_patience or len(history) >= settings.epochs


def load_run(run: Place | Run) -> Run:
    """Open a run that `train` wrote.

    Args:
        run: Its folder, local or `s3://`. A `Run` is returned as it is.

    Returns:
        The run's record and history. Its weights are read by `Run.load_model`.

    Raises:
        AvshardsError: The folder is not a run, is damaged, or has a newer format.
    """
    if isinstance(run, Run):
        return run
    location = Location.of(run)
    try:
        return Run(location, _read_record(location), _read_history(location))
    except (FileNotFoundError, NotADirectoryError):
        raise AvshardsError(
            f"{location} is not a run: it has no {RUN_FILE}. Make one with `avshards train CACHE --out RUN`."
        ) from None


def write_record(run: Location, record: RunRecord) -> None:
    """Replace a run's record."""
    write_json(run / RUN_FILE, asdict(record) | {"format_version": FORMAT_VERSION})


def write_history(run: Location, history: list[Epoch]) -> None:
    """Replace a run's history."""
    write_json(run / HISTORY_FILE, [asdict(epoch) for epoch in history])


def record_device(run: Location, device: str, *, steps_done: int) -> None:
    """Note what trains the run after `steps_done` steps. It replaces the notes on steps that a kill has undone."""
    file = run / DEVICES_FILE
    try:
        earlier = json.loads(file.read_bytes()) if file.exists() else []
        starts = [start for start in earlier if start["first_step"] <= steps_done]
    except _SIGNS_OF_DAMAGE as error:
        raise AvshardsError(f"{file} is damaged; restore or delete it, as nothing else depends on it.") from error
    starts.append({"first_step": steps_done + 1, "device": device})
    write_json(file, starts)


def _read_record(run: Location) -> RunRecord:
    file = run / RUN_FILE
    with _reporting_damage(file):
        stored = json.loads(file.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise AvshardsError(
                f"{run} has run format {stored['format_version']}, "
                f"and this avshards reads up to {FORMAT_VERSION}; upgrade it."
            )
        # An entry that settings lack has its former value, where pydantic would give it today's default.
        settings = {
            "settings": settings_from(TrainSettings, stored["settings"]),
            "clips": settings_from(ClipSettings, stored["clips"]),
            "preprocessing": settings_from(PreprocessSettings, stored["preprocessing"]),
        }
        return load_record(RunRecord, stored | settings)


def _read_history(run: Location) -> list[Epoch]:
    file = run / HISTORY_FILE
    if not file.exists():
        return []
    with _reporting_damage(file):
        return load_record(list[Epoch], json.loads(file.read_bytes()))


@contextmanager
def _reporting_damage(file: Location) -> Iterator[None]:
    try:
        yield
    except _SIGNS_OF_DAMAGE as error:
        raise AvshardsError(f"{file} is damaged: {error!r}.") from error
