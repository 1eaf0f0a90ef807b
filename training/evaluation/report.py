"""An evaluation's result: per-video scores, and the figures for every group of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_type_hints

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...core.arrays import encode, equals
from ...core.errors import AvshardsError
from ...core.partial_files import remove_partial_files
from ...core.records import write_json
from ...core.storage import Location, Place
from ...manifests.schema import Label
from .candidates import Candidates, left_out_of_all
from .files import CURVE_FILE, FILES, METRICS_FILE, SCORES_FILE, refuse_foreign_files
from .groups import Group, groups_of
from .metrics import WeightedCurve, has_both_classes, measure, weighted_curve
from .rows import MetricsRow, Summary
from .settings import EvaluationSettings

_ARROW_TYPES = {
    str: pa.string(),
    str | None: pa.string(),
    bool: pa.bool_(),
    int: pa.int64(),
    float | None: pa.float64(),
}
_METRICS_SCHEMA = pa.schema([(name, _ARROW_TYPES[hint]) for name, hint in get_type_hints(MetricsRow).items()])
_CURVE_SCHEMA = pa.schema([("trimmed", pa.bool_()), *((name, pa.float64()) for name in WeightedCurve._fields)])


@dataclass(frozen=True)
class Evaluation:
    """The scores of a model's videos, the figures that they give, and an account of the videos that were left out."""

    scores: pa.Table  # a row for each scored video
    metrics: pa.Table  # a `MetricsRow` for each group, untrimmed and trimmed; shares run from 0 to 1
    curve: pa.Table  # weighted precision against recall, over all videos
    split: str
    protocol: str
    total: int  # the split's videos under the protocol
    left_out: dict[str, int]  # by reason
    notes: list[str]
    embeddings: np.ndarray | None = None  # [scored videos, width], untrimmed

    def figures(self, by: str = "overall", group: str = "all", *, trimmed: bool = False) -> MetricsRow:
        """Look up one row of `metrics`.

        Args:
            by: overall, manipulation, faces, augmenter, distractor or perturbation.
            group: The group's name, such as `wav2lip (fake audio)` by manipulation, or `2` by faces.
            trimmed: Give the figures with the silence at both ends cut.

        Raises:
            AvshardsError: There is no such row.
        """
        for row in self.metrics.to_pylist():
            if (row["by"], row["group"], row["trimmed"]) == (by, group, trimmed):
                return row
        kind = "trimmed group" if trimmed else "group"
        raise AvshardsError(f"There is no {kind} {group!r} by {by}; see the table `metrics`.")

    def summary(self) -> Summary:
        """All but the per-video tables, ready for JSON."""
        return Summary(
            split=self.split,
            protocol=self.protocol,
            total=self.total,
            scored=len(self.scores),
            left_out=self.left_out,
            notes=self.notes,
            metrics=self.metrics.to_pylist(),
        )

    def save(self, folder: Place) -> None:
        """Write the tables, the plots and, last of all, `metrics.json`.

        Args:
            folder: Local or `s3://`. An earlier evaluation in it is replaced.

        Raises:
            AvshardsError: A file that no evaluation wrote would be overwritten.
        """
        from .plots import save_plots  # Matplotlib is slow to import, and only saving needs it

        location = Location.of(folder)
        refuse_foreign_files(location)
        remove_partial_files(location, of=FILES)
        _write_parquet(location / SCORES_FILE, self._scores_with_embeddings())
        _write_parquet(location / CURVE_FILE, self.curve)
        save_plots(location, self.metrics, self.curve)
        write_json(location / METRICS_FILE, self.summary())

    def _scores_with_embeddings(self) -> pa.Table:
        if self.embeddings is None:
            return self.scores
        return self.scores.append_column("embedding", pa.array(list(self.embeddings), pa.list_(pa.float32())))


def _write_parquet(file: Location, table: pa.Table) -> None:
    with file.create() as stream:
        pq.write_table(table, stream)


@dataclass(frozen=True)
class _Predictions:
    """What a model said of the labelled videos, either untrimmed or trimmed."""

    trimmed: bool
    scores: np.ndarray  # float [videos]
    decisions: np.ndarray | None  # bool [videos]; None where the scores are not probabilities


def judge(
    scores: pa.Table,
    candidates: Sequence[Candidates],
    settings: EvaluationSettings,
    protocol: str,
    embeddings: np.ndarray | None = None,
) -> Evaluation:
    """Hold scores against the labels.

    Args:
        scores: The columns of `Candidates.described`, with `score` and `predicted_fake`, and perhaps the same two
            ending in `_trimmed`.
        candidates: The account of each cache's videos.
        settings: The split that was scored, and how intervals are drawn.
        protocol: The name of the protocol that chose the videos.
        embeddings: float [videos, width], to be kept with the scores.
    """
    notes = [note for of_cache in candidates for note in of_cache.notes]
    unlabelled = scores["label"].null_count
    if unlabelled:
        notes.append(f"{unlabelled} scored videos have no label, and are in no figure.")
    labelled = scores.filter(pc.field("label").is_valid())
    is_fake = equals(labelled["label"], Label.FAKE)
    people, _ = encode(labelled["identity"], sort=True)
    all_predictions = _predictions_in(labelled)

    rows = [
        _metrics_row(group, predictions, is_fake, people, settings)
        for group in groups_of(labelled, is_fake)
        for predictions in all_predictions
    ]
    return Evaluation(
        scores=scores,
        metrics=pa.Table.from_pylist(rows, _METRICS_SCHEMA),
        curve=_curve_table(is_fake, all_predictions),
        split=settings.split,
        protocol=protocol,
        total=sum(of_cache.total for of_cache in candidates),
        left_out=dict(left_out_of_all(candidates)),
        notes=notes,
        embeddings=embeddings,
    )


def _predictions_in(table: pa.Table) -> list[_Predictions]:
    """The untrimmed predictions, then the trimmed ones, which another model's file may lack."""

    def read(score_column: str, decision_column: str, *, trimmed: bool) -> _Predictions:
        has_decisions = table[decision_column].null_count == 0
        decisions = table[decision_column].to_numpy() if has_decisions else None
        return _Predictions(trimmed, table[score_column].to_numpy(), decisions)

    predictions = [read("score", "predicted_fake", trimmed=False)]
    if "score_trimmed" in table.column_names:
        predictions.append(read("score_trimmed", "predicted_fake_trimmed", trimmed=True))
    return predictions


def _metrics_row(
    group: Group, predictions: _Predictions, is_fake: np.ndarray, people: np.ndarray, settings: EvaluationSettings
) -> MetricsRow:
    members = group.members
    decisions = None if predictions.decisions is None else predictions.decisions[members]
    figures = measure(
        is_fake[members],
        predictions.scores[members],
        decisions,
        people[members],
        resamples=settings.resamples,
        seed=settings.seed,
    )
    return {"by": group.by.value, "group": group.name, "trimmed": predictions.trimmed, **figures}


def _curve_table(is_fake: np.ndarray, all_predictions: list[_Predictions]) -> pa.Table:
    """The weighted precision-recall curves of all videos. With one class there are none, and the table is empty."""
    if not has_both_classes(is_fake):
        return _CURVE_SCHEMA.empty_table()
    tables = []
    for predictions in all_predictions:
        curve = weighted_curve(is_fake, predictions.scores)
        trimmed = np.full(len(curve.threshold), predictions.trimmed)
        tables.append(pa.table([trimmed, *curve], schema=_CURVE_SCHEMA))
    return pa.concat_tables(tables)
