"""The units of a study's work: a trial is one training, and a scoring is one evaluation of its model."""

from dataclasses import dataclass

from ...core.storage import Location
from ..evaluation.files import METRICS_FILE
from ..evaluation.settings import EvaluationSettings
from ..loader.settings import ClipSettings
from ..settings import TrainSettings
from .caches import StudiedCache

# Within a study's output folder. All its recipes share the runs there.
RUNS_FOLDER = "runs"


@dataclass(frozen=True)
class Scoring:
    """One evaluation of a trained model."""

    name: str  # under the recipe's [evaluations]; empty where it has none
    cache: StudiedCache  # to test on
    settings: EvaluationSettings
    folder: Location

    @property
    def finished(self) -> bool:
        """Whether its metrics are saved, which an evaluation does last."""
        return (self.folder / METRICS_FILE).exists()


@dataclass(frozen=True)
class Trial:
    """One training, with all its evaluations. Trials that would train the same model have the same `run`."""

    variant: str  # its name under the recipe's [variants]
    cache: StudiedCache  # to train on
    settings: TrainSettings
    clips: ClipSettings
    admits_bystanders: bool  # as in `train`; the same for all the trials of a study
    run: Location
    scorings: tuple[Scoring, ...]

    @property
    def finished(self) -> bool:
        """Whether all its evaluations are saved."""
        return all(scoring.finished for scoring in self.scorings)

    def row_name(self, scoring: Scoring) -> str:
        """What tables and figures call one of its evaluations."""
        return f"{self.variant} {scoring.name}".strip()

    def __str__(self) -> str:
        return f"{self.cache.name}, {self.settings.protocol}, {self.variant}, seed {self.settings.seed}"
