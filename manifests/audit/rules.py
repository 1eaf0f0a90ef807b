"""The ways in which one feature could tell fakes from reals, each with its test.

A quantity may do so by its order, as in "fakes are longer". Any feature may do so by one of its values, as in "fakes
have 16,000 Hz". `shortcuts.py` decides which of these rules are findings.
"""

from dataclasses import dataclass

import numpy as np

from ...core.text import share
from .auc_test import AucTest
from .features import NO_SOUND, Feature
from .findings import MAX_EXAMPLES

# In a large dataset everything is significant, so a rule must also matter. It does if it reaches this AUC.
MIN_AUC = 0.6
# It also matters if a value is over this many times as common on one side, which gives away the videos that have it.
_MIN_RATIO = 10
# From here on a number is written in full with separators. Below, it gets four significant digits.
_LARGE_NUMBER = 1000


@dataclass(frozen=True)
class Rule:
    """One way to read a feature, and how well it tells some fakes from the reals."""

    auc: float  # 0.5 to 1
    p: float  # not yet corrected for the number of rules
    matters: bool
    how: str  # the rule in words, with its figures
    example_rows: np.ndarray  # row numbers of a few videos that it gives away
    is_lack_of_sound: bool = False


class Comparison:
    """One feature, over the real videos and one set of fakes.

    Args:
        feature: What is compared.
        rows: The row numbers of the videos. All have the feature, and both labels occur.
        is_fake: bool [len(rows)].
        clusters: int [len(rows)], as `clusters_of` gives.
    """

    def __init__(self, feature: Feature, rows: np.ndarray, is_fake: np.ndarray, clusters: np.ndarray) -> None:
        self._feature = feature
        self._rows = rows
        self._is_fake = is_fake
        self._levels = feature.levels[rows]
        self._test = AucTest(is_fake, clusters)

    def rules(self, levels_to_try_alone: list[int]) -> list[Rule]:
        """A rule for a quantity's order, and one for each given level. There are none if all videos agree."""
        if self._levels.min() == self._levels.max():
            return []
        rules = []
        if self._feature.is_quantity:
            rules.append(self._rule_by_order())
        for level in levels_to_try_alone:
            has_value = self._levels == level
            if has_value.any():
                rules.append(self._rule_by_value(self._feature.values[level], has_value))
        return rules

    def _rule_by_order(self) -> Rule:
        result = self._test.run(self._levels)
        fake_levels = self._levels[self._is_fake]
        real_levels = self._levels[~self._is_fake]
        if result.positives_are_higher:
            direction = "higher"
            most_extreme_first = np.argsort(-fake_levels)
        else:
            direction = "lower"
            most_extreme_first = np.argsort(fake_levels)

        matters = result.undirected_auc >= MIN_AUC
        if len(self._feature.values) == 2:
            # Two values are not tried alone, so their order also answers for a rare, one-sided value.
            matters = matters or self._is_one_sided(self._levels == 0)

        mean_of_fakes = self._with_unit(self._feature.values[fake_levels].mean())
        mean_of_reals = self._with_unit(self._feature.values[real_levels].mean())
        fake_rows = self._rows[self._is_fake]
        return Rule(
            auc=result.undirected_auc,
            p=result.p,
            matters=matters,
            how=f"{direction} in the fakes, on average {mean_of_fakes} against {mean_of_reals}",
            example_rows=fake_rows[most_extreme_first[:MAX_EXAMPLES]],
        )

    def _rule_by_value(self, value: float | str, has_value: np.ndarray) -> Rule:
        result = self._test.run(has_value)
        is_on_commoner_side = self._is_fake if result.positives_are_higher else ~self._is_fake
        rows_given_away = self._rows[has_value & is_on_commoner_side]

        name = value if isinstance(value, str) else f"exactly {self._with_unit(value)}"
        share_of_fakes = share(has_value[self._is_fake].mean())
        share_of_reals = share(has_value[~self._is_fake].mean())
        return Rule(
            auc=result.undirected_auc,
            p=result.p,
            matters=result.undirected_auc >= MIN_AUC or self._is_one_sided(has_value),
            how=f"{name} in {share_of_fakes} of the fakes and {share_of_reals} of the reals",
            example_rows=rows_given_away[:MAX_EXAMPLES],
            is_lack_of_sound=name == NO_SOUND,
        )

    def _is_one_sided(self, has_value: np.ndarray) -> bool:
        """Whether having the value, or lacking it, is far commoner under one label than under the other."""
        for has_trait in (has_value, ~has_value):
            shares = [has_trait[self._is_fake].mean(), has_trait[~self._is_fake].mean()]
            if max(shares) > _MIN_RATIO * min(shares):
                return True
        return False

    def _with_unit(self, value: float) -> str:
        number = f"{value:,.0f}" if abs(value) >= _LARGE_NUMBER else f"{value:.4g}"
        unit = self._feature.spec.unit
        return f"{number} {unit}" if unit else number
