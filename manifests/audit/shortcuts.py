"""How well each trivial feature alone tells fake from real, overall and for each manipulation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import NONE, encode, is_true
from ...core.text import share
from ..protocols import REAL, manipulation_array
from .auc_test import Contrast
from .features import FEATURES, NO_SOUND, NO_SOUND_ADVICE, Feature
from .findings import EXAMPLES, Finding

ALL_FAKES = "all fakes"
# The chance that any feature is flagged where none tells anything. The baseline and the losses get 1% each.
FALSE_ALARMS = 0.03
# In a large dataset everything is significant, so a feature must also reach this AUC,
MIN_AUC = 0.6
# or have a value that is this many times as common on one side, which gives away the few videos that have it.
MIN_RATIO = 10
MAX_MANIPULATIONS = 40


@dataclass(frozen=True)
class Shortcut:
    feature: str  # the manifest's column
    method: str | None  # None for all fakes together; "fake" for those of unknown method
    manipulation: str  # the method with its audio label
    auc: float  # 0.5 to 1, in whichever direction the feature points
    p: float  # corrected for every comparison of the audit
    flagged: bool
    how: str
    examples: list[str]  # of a flagged one: the videos that it gives away


@dataclass(frozen=True)
class _Rule:
    """One way to read a feature: by its order, or by whether it has one value."""

    auc: float
    p: float
    strong: bool
    how: str
    telling: np.ndarray  # rows of the manifest


def find_shortcuts(manifest: pa.Table, features: list[Feature], clusters: np.ndarray) -> list[Shortcut]:
    """One for each feature and manipulation that real and fake videos both have; flagged ones first."""
    real, tried = is_true(pc.equal(manifest["label"], REAL)), []
    notable = [feature.notable_levels() for feature in features]
    for manipulation, method, fakes in _groups(manifest):
        for feature, levels in zip(features, notable, strict=True):
            rows = np.flatnonzero((real | fakes) & (feature.levels != NONE))
            if fakes[rows].any() and real[rows].any():
                rules = list(_rules(feature, levels, rows, Contrast(fakes[rows], clusters[rows])))
                tried.append((feature, method, manipulation, rules))

    # Bonferroni's correction: over the comparisons in which the feature varies, and over the rules of each.
    comparisons, shortcuts = sum(bool(rules) for *_, rules in tried), []
    for feature, method, manipulation, rules in tried:
        column, factor = feature.column, comparisons * len(rules)
        if not rules:
            shortcuts.append(Shortcut(column, method, manipulation, 0.5, 1.0, False, "the same in every video", []))
            continue
        rules.sort(key=lambda rule: -rule.auc)
        flagged = [rule for rule in rules if rule.strong and rule.p * factor < FALSE_ALARMS]
        best = (flagged or rules)[0]
        how = "; ".join(rule.how for rule in flagged[: 1 if feature.ordered else 3] or [best])
        examples = manifest["path"].take(best.telling).to_pylist() if flagged else []
        p = min(1.0, best.p * factor)
        shortcuts.append(Shortcut(column, method, manipulation, best.auc, p, bool(flagged), how, examples))
    return sorted(shortcuts, key=lambda shortcut: (not shortcut.flagged, -shortcut.auc))


def shortcut_findings(shortcuts: list[Shortcut]) -> Iterator[Finding]:
    """One for each flagged feature, which names its manipulations."""
    for column in dict.fromkeys(shortcut.feature for shortcut in shortcuts if shortcut.flagged):
        flagged = [shortcut for shortcut in shortcuts if shortcut.flagged and shortcut.feature == column]
        worst = min(flagged, key=lambda shortcut: shortcut.method is None)
        others = ", ".join(f"{other.manipulation} {other.auc:.2f}" for other in flagged if other is not worst)
        title, advice = FEATURES[column]
        advice = NO_SOUND_ADVICE if worst.how.startswith(NO_SOUND) else advice
        message = f"{title} ({column}) tells {worst.manipulation} from real with AUC {worst.auc:.2f}: {worst.how}."
        yield Finding("shortcut", column, message + (f" Also {others}." if others else ""), advice, worst.examples)


def _groups(manifest: pa.Table) -> Iterator[tuple[str, str | None, np.ndarray]]:
    """All fakes, and then the commonest manipulations: the name, the method and the rows of each."""
    fake = is_true(pc.equal(manifest["label"], "fake"))
    yield ALL_FAKES, None, fake
    kinds, names = encode(manipulation_array(manifest), sort=True)
    present, first, counts = np.unique(kinds[fake], return_index=True, return_counts=True)
    methods = manifest["method"].take(np.flatnonzero(fake)[first]).to_pylist()
    if methods != [None]:
        for n in np.argsort(-counts, kind="stable")[:MAX_MANIPULATIONS]:
            yield names[present[n]].as_py(), methods[n] or "fake", kinds == present[n]


def _rules(feature: Feature, notable: list[int], rows: np.ndarray, contrast: Contrast) -> Iterator[_Rule]:
    levels, fake = feature.levels[rows], contrast.marked
    if levels.min() == levels.max():
        return
    if feature.ordered:
        found = contrast.separation(levels)
        auc, higher = max(found.auc, 1 - found.auc), found.auc > 0.5
        in_fakes, in_reals = (_amount(feature, feature.values[levels[side]].mean()) for side in (fake, ~fake))
        how = f"{'higher' if higher else 'lower'} in the fakes, on average {in_fakes} against {in_reals}"
        extreme = rows[fake][np.argsort(-levels[fake] if higher else levels[fake])[:EXAMPLES]]
        # With two values there is no rule but the order, so the order also answers for a rare, one-sided value.
        lopsided = len(feature.values) == 2 and any(_lopsided(levels == level, fake) for level in (0, 1))
        yield _Rule(auc, found.p, auc >= MIN_AUC or lopsided, how, extreme)
    for level in notable:
        has = levels == level
        if has.any():
            found, value = contrast.separation(has), feature.values[level]
            auc = max(found.auc, 1 - found.auc)
            named = f"exactly {_amount(feature, value)}" if feature.ordered else value
            how = f"{named} in {share(has[fake].mean())} of the fakes and {share(has[~fake].mean())} of the reals"
            strong = auc >= MIN_AUC or _lopsided(has, fake) or _lopsided(~has, fake)
            yield _Rule(auc, found.p, strong, how, rows[has & (fake == (found.auc > 0.5))][:EXAMPLES])


def _lopsided(has: np.ndarray, fake: np.ndarray) -> bool:
    rarer, commoner = sorted([has[fake].mean(), has[~fake].mean()])
    return bool(commoner > MIN_RATIO * rarer)


def _amount(feature: Feature, value: float) -> str:
    unit = " s" if feature.column.endswith("_s") else ""
    return (f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}") + unit
