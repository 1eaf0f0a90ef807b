"""A run's folder. It holds JSON and safetensors alone, so that loading one executes no code."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import safetensors.torch
import torch

from ..core.errors import AvshardsError
from ..core.settings import settings_from
from ..core.storage import Location, Place
from ..manifests.seen import Exposure
from ..pipeline.settings import PreprocessSettings
from .loader.rates import AudioFormat
from .loader.settings import ClipSettings
from .settings import TrainSettings
from .simba.model import Simba

FORMAT_VERSION = 1
RUN_FILE = "run.json"
MODEL_FILE = "model.safetensors"
HISTORY_FILE = "history.json"
DEVICES_FILE = "devices.json"


@dataclass(frozen=True)
class TrainedCache:
    location: str
    split_fingerprint: str
    split_policy: str | None


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    format_version: int = FORMAT_VERSION
    settings: TrainSettings
    clips: ClipSettings
    preprocessing: PreprocessSettings  # of the first cache
    largest_source_px: int  # the longest side among that cache's videos
    caches: list[TrainedCache]
    audio: AudioFormat
    mel_mean: float
    mel_deviation: float
    classes: list[str]  # real, then each manipulation in the training split
    left_out: dict[str, int]  # of the training split, by reason
    libraries: dict[str, str]
    train: Exposure
    val: Exposure
    videos_digest: str  # of the labels and stored samples of both

    def new_model(self) -> Simba:
        classes = len(self.classes) if self.settings.variant == "multiclass" else None
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self.settings.seed)
            return Simba(self.settings.size, classes=classes, mel_mean=self.mel_mean, mel_deviation=self.mel_deviation)


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    steps: int  # since the run began
    train_loss: float
    val_loss: float
    learning_rate: float
    seconds: float
    data_wait_s: float


@dataclass(frozen=True)
class Run:
    location: Location
    record: RunRecord
    history: list[Epoch]

    @property
    def best(self) -> Epoch:
        """The epoch whose weights the run keeps."""
        return best_epoch(self.history)

    @property
    def finished(self) -> bool:
        return is_finished(self.history, self.record.settings)

    @property
    def data_wait_share(self) -> float:
        return sum(epoch.data_wait_s for epoch in self.history) / sum(epoch.seconds for epoch in self.history)

    def load_model(self) -> Simba:
        """The weights of the best epoch, on the CPU and ready to score."""
        model, file = self.record.new_model(), self.location / MODEL_FILE
        try:
            model.load_state_dict(safetensors.torch.load(file.read_bytes()))
        except FileNotFoundError:
            raise AvshardsError(f"{self.location} has no {MODEL_FILE} yet; train it for a whole epoch first.") from None
        except (safetensors.SafetensorError, RuntimeError) as error:
            raise AvshardsError(f"{file} is damaged, or holds the weights of another run.") from error
        return model.eval()


def best_epoch(history: list[Epoch]) -> Epoch:
    return min(history, key=lambda epoch: epoch.val_loss)


def describe_last(history: list[Epoch]) -> str:
    epoch = history[-1]
    return (
        f"Epoch {epoch.number}: loss {epoch.train_loss:.4f}, validation {epoch.val_loss:.4f}"
        f"{' (best)' * (best_epoch(history) is epoch)}, {epoch.seconds:.1f} s, "
        f"{epoch.data_wait_s / epoch.seconds:.0%} of it waiting for data"
    )


def is_finished(history: list[Epoch], settings: TrainSettings) -> bool:
    stalled = bool(history) and len(history) - best_epoch(history).number >= settings.stop_patience
    return stalled or len(history) >= settings.epochs


def load_run(run: Place | Run) -> Run:
    """Open the local or `s3://` folder that `train` wrote."""
    if isinstance(run, Run):
        return run
    location = Location.of(run)
    file = location / RUN_FILE
    try:
        stored = json.loads(file.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise AvshardsError(
                f"{location} has run format {stored['format_version']}, "
                f"and this avshards reads up to {FORMAT_VERSION}; upgrade it."
            )
        record = RunRecord(**stored | _nested(stored))
        file = location / HISTORY_FILE
        history = [Epoch(**epoch) for epoch in json.loads(file.read_bytes())] if file.exists() else []
    except (FileNotFoundError, NotADirectoryError):
        raise AvshardsError(
            f"{location} is not a run: it has no {RUN_FILE}. Make one with `avshards train CACHE --out RUN`."
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise AvshardsError(f"{file} is damaged: {error!r}.") from error
    return Run(location, record, history)


def write_record(run: Location, record: RunRecord) -> None:
    (run / RUN_FILE).write_bytes(json.dumps(asdict(record), indent=2).encode() + b"\n")


def write_history(run: Location, history: list[Epoch]) -> None:
    (run / HISTORY_FILE).write_bytes(json.dumps([asdict(epoch) for epoch in history], indent=2).encode() + b"\n")


def record_device(run: Location, device: str, *, steps_done: int) -> None:
    """Note what trains the run from here on. It replaces the notes on steps that a kill has undone."""
    file = run / DEVICES_FILE
    try:
        earlier = json.loads(file.read_bytes()) if file.exists() else []
        starts = [start for start in earlier if start["first_step"] <= steps_done]
    except (ValueError, KeyError, TypeError) as error:
        raise AvshardsError(f"{file} is damaged; restore or delete it, as nothing else depends on it.") from error
    starts.append({"first_step": steps_done + 1, "device": device})
    file.write_bytes(json.dumps(starts, indent=2).encode() + b"\n")


def _nested(stored: dict[str, Any]) -> dict[str, Any]:
    return {
        "settings": settings_from(TrainSettings, stored["settings"]),
        "clips": settings_from(ClipSettings, stored["clips"]),
        "preprocessing": settings_from(PreprocessSettings, stored["preprocessing"]),
        "caches": [TrainedCache(**cache) for cache in stored["caches"]],
        "audio": AudioFormat(**stored["audio"]),
        "train": Exposure(**stored["train"]),
        "val": Exposure(**stored["val"]),
    }
