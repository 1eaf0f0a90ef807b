"""Which videos never reach a model, and whether that changes the mix."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import NONE, encode, is_true
from ...core.text import share
from ..protocols import REAL, manipulation_array
from ..schema import UNUSED
from .auc_test import Contrast
from .findings import EXAMPLES, Finding

FALSE_ALARMS = 0.01
# A group is flagged when it loses this much more of its videos than the others do.
MIN_GAP = 0.02
MAX_GROUPS = 40


@dataclass(frozen=True)
class Loss:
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


def has_failed(manifest: pa.Table) -> np.ndarray:
    """bool [videos]: preprocessing tried it and stored nothing."""
    return ~is_true(pc.is_in(manifest["status"].fill_null("pending"), pa.array(["ok", "pending", "missing"])))


def find_losses(manifest: pa.Table, clusters: np.ndarray) -> list[Loss]:
    failed, unused = has_failed(manifest), is_true(pc.equal(manifest["split"], UNUSED))
    missing, done = (is_true(pc.equal(manifest["status"], status)) for status in ("missing", "ok"))
    groups, losses = list(_groups(manifest)), []
    for by, group, member, known in groups:
        tried = (done | failed) & known
        own, others = (float(failed[rows].mean()) if rows.any() else None for rows in (tried & member, tried & ~member))
        flagged = (
            own is not None
            and others is not None
            and own - others >= MIN_GAP
            and Contrast(member[tried], clusters[tried]).separation(failed[tried]).p / 2 * len(groups) < FALSE_ALARMS
        )
        counts = (int(rows.sum()) for rows in (member, member & missing, member & failed, member & unused))
        examples = manifest["path"].take(np.flatnonzero(member & failed)[:EXAMPLES]).to_pylist() if flagged else []
        videos, absent, lost, left_out = counts
        losses.append(Loss(by, group, videos, absent, lost, left_out, own, others, flagged, examples))
    return losses


def loss_findings(losses: list[Loss]) -> Iterator[Finding]:
    for loss in losses:
        if loss.flagged:
            own, others = share(loss.failed_share or 0), share(loss.others_failed_share or 0)
            yield Finding(
                "warning",
                "loss",
                f"Preprocessing changed the mix: {own} of the videos with {loss.by} {loss.group} failed "
                f"({loss.failed:,}), against {others} of the others.",
                "`avshards query CACHE failures` gives the causes. Report the lost share beside any score.",
                loss.examples,
            )


def _groups(manifest: pa.Table) -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
    """What the videos are grouped by, the group, its rows, and the rows whose group is known."""
    columns = {"label": manifest["label"], "manipulation": manipulation_array(manifest)}
    for by, column in (columns | {name: manifest[name] for name in ("race", "gender")}).items():
        numbers, names = encode(column, sort=True)
        known = numbers != NONE
        for number in sorted(np.argsort(-np.bincount(numbers[known]), kind="stable")[:MAX_GROUPS]):
            name = names[number].as_py()
            if by != "manipulation" or name not in (REAL, "fake"):
                yield by, name, numbers == number, known
