"""The settings that hold for whatever neither a user nor a recipe names.

They are the defaults, with one exception. A later release may add a setting whose default changes what is trained.
A study that began before then goes on with the setting's former value, so that its finished trainings still count.
"""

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
    """The settings to which a recipe's variants and evaluations make their changes."""

    settings: TrainSettings = field(default_factory=TrainSettings)
    clips: ClipSettings = field(default_factory=ClipSettings)
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)

    @property
    def changes(self) -> dict[str, Any]:
        """The settings that differ from the defaults."""
        return changed_values(self.settings) | changed_values(self.clips) | changed_values(self.evaluation)


@dataclass(frozen=True)
class _AddedSetting:
    """A setting whose default is not how avshards behaved before it had the setting."""

    part: str  # the field of `Baseline` that holds it
    name: str
    former_value: Any

    def undone_in(self, baseline: Baseline) -> Baseline:
        """`baseline` with this setting at its former value."""
        settings = replace(getattr(baseline, self.part), **{self.name: self.former_value})
        return replace(baseline, **{self.part: settings})


def possible_baselines() -> Iterator[Baseline]:
    """The baselines under which a study may have begun: the defaults, then with ever more added settings undone."""
    added = list(_added_settings())
    for count in range(len(added) + 1):
        for undone in itertools.combinations(added, count):
            baseline = Baseline()
            for setting in undone:
                baseline = setting.undone_in(baseline)
            yield baseline


def _added_settings() -> Iterator[_AddedSetting]:
    for part, defaults in vars(Baseline()).items():
        for name, former_value in former_values(defaults).items():
            if former_value != getattr(defaults, name):
                yield _AddedSetting(part, name, former_value)
