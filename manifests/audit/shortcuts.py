"""How well each trivial feature alone tells fake from real, overall and for each manipulation.

Every feature is compared between the real videos and each set of fakes: all of them, and then each manipulation. A
comparison tries a few rules (`rules.py`). With hundreds of tests some succeed by chance, so each p-value gets
Bonferroni's correction: it is multiplied by the number of comparisons, and by the number of rules in its own. A feature
is flagged where one of its rules both matters and is still significant.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ...core.arrays import NONE, encode, equals
from ..protocols import manipulation_array
from ..schema import Label
from .auc_test import CHANCE_AUC
from .features import FEATURE_SPECS, NO_SOUND_ADVICE, Feature
from .findings import SHORTCUT_FALSE_ALARM_RATE, Finding, example_paths
from .rules import Comparison, Rule

ALL_FAKES = "all fakes"
# Only this many of the commonest manipulations are compared alone, which bounds the time and the page's width.
MAX_MANIPULATIONS = 40
# The most flagged values of a category that fit in its sentence.
_MAX_VALUES_DESCRIBED = 3


@dataclass(frozen=True)
class Shortcut:
    """How well one feature tells one set of fakes from the reals. It is reported whether flagged or not."""

    feature: str  # the manifest's column
    method: str | None  # None for all fakes together; "fake" for those of unknown method
    manipulation: str  # the method with its audio label
    auc: float  # 0.5 to 1, in whichever direction the feature points
    p: float  # corrected for every comparison of the audit
    flagged: bool
    how: str
    examples: list[str]  # of a flagged one: the videos that it gives away


@dataclass(frozen=True)
class ShortcutSearch:
    shortcuts: list[Shortcut]  # one for each feature and set of fakes: flagged ones first, then by falling AUC
    findings: list[Finding]  # one for each flagged feature
    skipped_manipulations: bool  # there were more than MAX_MANIPULATIONS


@dataclass(frozen=True)
class _FakeSet:
    manipulation: str
    method: str | None
    is_member: np.ndarray  # bool [videos]


@dataclass(frozen=True)
class _Tried:
    """The rules of one comparison. There are none where the feature does not vary."""

    feature: Feature
    fakes: _FakeSet
    rules: list[Rule]


@dataclass(frozen=True)
class _Judged:
    shortcut: Shortcut
    advice: str


def find_shortcuts(manifest: pa.Table, features: list[Feature], clusters: np.ndarray) -> ShortcutSearch:
    """Compare each feature between the real videos and each set of fakes, wherever both sides have it.

    Args:
        manifest: The videos, of every split.
        features: As `read_features` gives.
        clusters: int [videos], as `clusters_of` gives.

    Returns:
        The figures of every comparison, and the findings among them.
    """
    all_tried = list(_try_rules(manifest, features, clusters))
    num_comparisons = sum(1 for tried in all_tried if tried.rules)
    all_judged = [_judge(manifest, tried, num_comparisons) for tried in all_tried]
    all_judged.sort(key=lambda judged: (not judged.shortcut.flagged, -judged.shortcut.auc))

    flagged_by_feature = defaultdict(list)
    for judged in all_judged:
        if judged.shortcut.flagged:
            flagged_by_feature[judged.shortcut.feature].append(judged)
    return ShortcutSearch(
        shortcuts=[judged.shortcut for judged in all_judged],
        findings=[_finding(flagged) for flagged in flagged_by_feature.values()],
        skipped_manipulations=_count_manipulations(manifest) > MAX_MANIPULATIONS,
    )


def _count_manipulations(manifest: pa.Table) -> int:
    is_fake = equals(manifest["label"], Label.FAKE)
    return len(manipulation_array(manifest).filter(is_fake).unique())


def _fake_sets(manifest: pa.Table) -> Iterator[_FakeSet]:
    """All fakes together, and then those of each manipulation, the commonest first."""
    is_fake = equals(manifest["label"], Label.FAKE)
    yield _FakeSet(ALL_FAKES, None, is_fake)

    codes, names = encode(manipulation_array(manifest), sort=True)
    fake_rows = np.flatnonzero(is_fake)
    fake_codes, first_places, counts = np.unique(codes[fake_rows], return_index=True, return_counts=True)
    methods = manifest["method"].take(fake_rows[first_places]).to_pylist()
    if methods == [None]:
        return  # a single manipulation without a name would only repeat "all fakes"
    for index in np.argsort(-counts, kind="stable")[:MAX_MANIPULATIONS]:
        code = fake_codes[index]
        yield _FakeSet(names[code].as_py(), methods[index] or Label.FAKE.value, codes == code)


def _try_rules(manifest: pa.Table, features: list[Feature], clusters: np.ndarray) -> Iterator[_Tried]:
    is_real = equals(manifest["label"], Label.REAL)
    levels_to_try = {feature.column: feature.levels_to_try_alone() for feature in features}
    for fakes in _fake_sets(manifest):
        is_compared = is_real | fakes.is_member
        for feature in features:
            rows = np.flatnonzero(is_compared & (feature.levels != NONE))
            is_fake = fakes.is_member[rows]
            if is_fake.any() and is_real[rows].any():
                comparison = Comparison(feature, rows, is_fake, clusters[rows])
                yield _Tried(feature, fakes, comparison.rules(levels_to_try[feature.column]))


def _judge(manifest: pa.Table, tried: _Tried, num_comparisons: int) -> _Judged:
    """Correct a comparison's p-values, and sum it up by its best rule."""
    feature = tried.feature
    advice = feature.spec.advice
    shortcut = Shortcut(
        feature=feature.column,
        method=tried.fakes.method,
        manipulation=tried.fakes.manipulation,
        auc=CHANCE_AUC,
        p=1.0,
        flagged=False,
        how="the same in every video",
        examples=[],
    )
    if not tried.rules:
        return _Judged(shortcut, advice)

    correction = num_comparisons * len(tried.rules)
    by_falling_auc = sorted(tried.rules, key=lambda rule: -rule.auc)
    flagged = [rule for rule in by_falling_auc if rule.matters and rule.p * correction < SHORTCUT_FALSE_ALARM_RATE]
    best = flagged[0] if flagged else by_falling_auc[0]
    shortcut = replace(shortcut, auc=best.auc, p=min(1.0, best.p * correction), how=best.how)
    if not flagged:
        return _Judged(shortcut, advice)

    described = [best] if feature.is_quantity else flagged[:_MAX_VALUES_DESCRIBED]
    how = "; ".join(rule.how for rule in described)
    shortcut = replace(shortcut, flagged=True, how=how, examples=example_paths(manifest, best.example_rows))
    return _Judged(shortcut, NO_SOUND_ADVICE if best.is_lack_of_sound else advice)


def _finding(flagged: list[_Judged]) -> Finding:
    """The finding for one feature, from its flagged comparisons by falling AUC."""
    # A single manipulation says more than "all fakes" does, so the worst of those leads.
    of_one_manipulation = [judged for judged in flagged if judged.shortcut.method is not None]
    leading = of_one_manipulation[0] if of_one_manipulation else flagged[0]
    worst = leading.shortcut

    title = FEATURE_SPECS[worst.feature].title
    message = f"{title} ({worst.feature}) tells {worst.manipulation} from real with AUC {worst.auc:.2f}: {worst.how}."
    others = [judged.shortcut for judged in flagged if judged is not leading]
    if others:
        listed = ", ".join(f"{other.manipulation} {other.auc:.2f}" for other in others)
        message += f" Also {listed}."
    return Finding("shortcut", worst.feature, message, leading.advice, worst.examples)
