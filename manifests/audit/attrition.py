"""Which videos never reach a model, and whether that changes the mix.

Videos are grouped by label, by manipulation, by race and by gender. Each group's share of failed videos is compared
with that of the other groups of its column. It is flagged where the gap is wide enough to matter, and significant
after Bonferroni's correction over all groups.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...core.arrays import NONE, encode, equals, is_in
from ...core.text import share
from ..protocols import manipulation_array
from ..schema import USABLE_STATUSES, Label, Split, Status
from .auc_test import AucTest
from .findings import ATTRITION_FALSE_ALARM_RATE, Finding, example_paths

# In a large dataset any gap is significant, so a group's failed share must also exceed the others' by this much.
_MIN_GAP = 0.02
# Only this many of a column's largest groups are reported, since a column of free text may have thousands.
_MAX_GROUPS = 40


@dataclass(frozen=True)
class Attrition:
    """How many of one group's videos never reach a model, and why."""

    by: str  # label, manipulation, race or gender
    group: str
    videos: int
    missing: int
    failed: int
    unused: int  # left out by the split, which it does by design
    failed_share: float | None  # of the videos that preprocessing has tried
    others_failed_share: float | None
    flagged: bool
    examples: list[str]  # of a flagged group: failed videos


@dataclass(frozen=True)
class _Group:
    by: str
    name: str
    is_member: np.ndarray  # bool [videos]
    is_known: np.ndarray  # bool [videos]: the column has a value, this one or another


def has_failed(manifest: pa.Table) -> np.ndarray:
    """Which videos preprocessing tried without storing a sample, as bool [videos]."""
    statuses = manifest["status"].fill_null(Status.PENDING)
    return ~is_in(statuses, USABLE_STATUSES)


def find_attrition(manifest: pa.Table, clusters: np.ndarray) -> list[Attrition]:
    """Count the missing, failed and unused videos of each group, and flag the groups that fail more than others.

    Args:
        manifest: The videos, of any status.
        clusters: int [videos], as `clusters_of` gives.

    Returns:
        One entry for each label, manipulation, race and gender, in that order.
    """
    is_failed = has_failed(manifest)
    is_missing = equals(manifest["status"], Status.MISSING)
    is_unused = equals(manifest["split"], Split.UNUSED)
    was_tried = is_failed | equals(manifest["status"], Status.OK)
    groups = list(_groups(manifest))

    attrition = []
    for group in groups:
        is_compared = was_tried & group.is_known
        own_share = _share_true(is_failed[is_compared & group.is_member])
        others_share = _share_true(is_failed[is_compared & ~group.is_member])

        flagged = False
        if own_share is not None and others_share is not None and own_share - others_share >= _MIN_GAP:
            test = AucTest(group.is_member[is_compared], clusters[is_compared])
            corrected_p = test.run(is_failed[is_compared]).one_sided_p * len(groups)
            flagged = corrected_p < ATTRITION_FALSE_ALARM_RATE

        failed_rows = np.flatnonzero(group.is_member & is_failed)
        attrition.append(
            Attrition(
                by=group.by,
                group=group.name,
                videos=int(group.is_member.sum()),
                missing=int((group.is_member & is_missing).sum()),
                failed=len(failed_rows),
                unused=int((group.is_member & is_unused).sum()),
                failed_share=own_share,
                others_failed_share=others_share,
                flagged=flagged,
                examples=example_paths(manifest, failed_rows) if flagged else [],
            )
        )
    return attrition


def attrition_findings(attrition: list[Attrition]) -> Iterator[Finding]:
    """A warning for each flagged group."""
    for entry in attrition:
        if not entry.flagged:
            continue
        own_share = share(entry.failed_share or 0)
        others_share = share(entry.others_failed_share or 0)
        yield Finding(
            "warning",
            "loss",
            f"Preprocessing changed the mix: {own_share} of the videos with {entry.by} {entry.group} failed "
            f"({entry.failed:,}), against {others_share} of the others.",
            "`avshards query CACHE failures` gives the causes. Report the lost share beside any score.",
            entry.examples,
        )


def _share_true(flags: np.ndarray) -> float | None:
    return float(flags.mean()) if len(flags) else None


def _groups(manifest: pa.Table) -> Iterator[_Group]:
    """The largest groups of each column, by name."""
    columns = {
        "label": manifest["label"],
        "manipulation": manipulation_array(manifest),
        "race": manifest["race"],
        "gender": manifest["gender"],
    }
    for by, column in columns.items():
        codes, names = encode(column, sort=True)
        is_known = codes != NONE
        group_sizes = np.bincount(codes[is_known])
        largest = np.argsort(-group_sizes, kind="stable")[:_MAX_GROUPS]
        for code in sorted(largest):
            name = names[code].as_py()
            repeats_a_label = by == "manipulation" and name in (Label.REAL, Label.FAKE)
            if not repeats_a_label:
                yield _Group(by, name, codes == code, is_known)
