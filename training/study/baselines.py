"""The settings that hold for whatever neither a user nor a recipe names."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ...core.settings import changed_values, former_values
from ..evaluation.settings import EvaluationSettings
from ..loader.settings import ClipSettings
from ..settings import TrainSettings


@dataclass(frozen=True)
class Baseline:
    settings: TrainSettings = field(default_factory=TrainSettings)
    clips: ClipSettings = field(default_factory=ClipSettings)
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)

    @property
    def changes(self) -> dict[str, Any]:
        """The settings that differ from the defaults."""
        return changed_values(self.settings) | changed_values(self.clips) | changed_values(self.evaluation)


def possible_baselines() -> Iterator[Baseline]:
    """Those under which a study may have begun: the defaults, then with more and more added settings as before."""
    defaults = Baseline()
    added = [
        (part, name, former)
        for part, settings in vars(defaults).items()
        for name, former in former_values(settings).items()
        if former != getattr(settings, name)
    ]
    for count in range(len(added) + 1):
        for chosen in itertools.combinations(added, count):
            parts = dict(vars(defaults))
            for part, name, former in chosen:
                parts[part] = replace(parts[part], **{name: former})
            yield Baseline(**parts)
