"""An evaluation's result: per-video scores, and the figures for every group of them."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...core.errors import AvshardsError
from ...core.partial_files import remove_partial_files
from ...core.storage import Location, Place
from .candidates import Candidates
from .metrics import FIGURES, measure, weighted_curve
from .settings import EvaluationSettings

_FILES = ("scores.parquet", "weighted_precision.parquet", "weighted_precision.png", "perturbations.png", "metrics.json")
# They tell an evaluation's scores from a user's own table of that name.
_OWN_COLUMNS = {"score", "predicted_fake", "manipulation", "num_tracks"}
_METRICS = pa.schema(
    [("by", pa.string()), ("group", pa.string()), ("trimmed", pa.bool_())]
    + [(name, pa.int64()) for name in ("videos", "reals", "fakes")]
    + [(name, pa.float64()) for name in FIGURES]
    + [("reason", pa.string())]
)
_CURVE = pa.schema(
    [("trimmed", pa.bool_())] + [(name, pa.float64()) for name in ("threshold", "recall", "weighted_precision")]
)


@dataclass(frozen=True)
class Evaluation:
    scores: pa.Table  # a row for each scored video
    metrics: pa.Table  # a row for each group, untrimmed and trimmed; shares run from 0 to 1
    curve: pa.Table  # weighted precision against recall, over all videos
    split: str
    protocol: str
    total: int  # the split's videos under the protocol
    left_out: dict[str, int]  # by reason
    notes: list[str]
    embeddings: np.ndarray | None = None  # [scored videos, width], untrimmed

    def figures(self, by: str = "overall", group: str = "all", *, trimmed: bool = False) -> dict[str, Any]:
        """One row of `metrics`. `by` is overall, manipulation, faces, augmenter, distractor or perturbation."""
        for row in self.metrics.to_pylist():
            if (row["by"], row["group"], row["trimmed"]) == (by, group, trimmed):
                return row
        raise AvshardsError(f"There is no {'trimmed ' * trimmed}group {group!r} by {by}; see the table `metrics`.")

    def summary(self) -> dict[str, Any]:
        """All but the per-video tables, ready for JSON."""
        counts = {"total": self.total, "scored": len(self.scores), "left_out": self.left_out}
        context = {"split": self.split, "protocol": self.protocol, **counts, "notes": self.notes}
        return context | {"metrics": self.metrics.to_pylist()}

    def save(self, folder: Place) -> None:
        """Write the tables, figures and last `metrics.json`. They replace only an earlier evaluation's."""
        from .plots import save_plots

        location = Location.of(folder)
        _refuse_foreign_files(location)
        remove_partial_files(location, of=_FILES)
        scores = self.scores
        if self.embeddings is not None:
            scores = scores.append_column("embedding", pa.array(list(self.embeddings), pa.list_(pa.float32())))
        for name, table in (("scores", scores), ("weighted_precision", self.curve)):
            with (location / f"{name}.parquet").create() as stream:
                pq.write_table(table, stream)
        save_plots(location, self.metrics, self.curve)
        (location / "metrics.json").write_bytes(json.dumps(self.summary(), indent=2).encode() + b"\n")


def _refuse_foreign_files(folder: Location) -> None:
    """An evaluation's scores are written first, so they vouch for its other files."""
    taken = [name for name in _FILES if (folder / name).exists()]
    if not taken:
        return
    with suppress(FileNotFoundError, pa.ArrowInvalid), (folder / "scores.parquet").open() as file:
        if set(pq.read_schema(file).names) >= _OWN_COLUMNS:
            return
    raise AvshardsError(f"{folder / taken[0]} is not part of a whole evaluation; move it, or give another folder.")


def judge(
    scores: pa.Table,
    candidates: Sequence[Candidates],
    settings: EvaluationSettings,
    protocol: str,
    embeddings: np.ndarray | None = None,
) -> Evaluation:
    notes = [note for one in candidates for note in one.notes]
    labelled = scores.filter(pc.field("label").is_valid())
    if len(labelled) < len(scores):
        notes.append(f"{len(scores) - len(labelled)} scored videos have no label, and are in no figure.")
    fake = _equals(labelled["label"], "fake")
    people = np.unique(labelled["identity"].to_numpy(), return_inverse=True)[1]
    views = {}
    for trimmed, suffix in ((False, ""), (True, "_trimmed")):
        if f"score{suffix}" in scores.column_names:
            decided = labelled[f"predicted_fake{suffix}"]
            views[trimmed] = labelled[f"score{suffix}"].to_numpy(), None if decided.null_count else decided.to_numpy()
    rows = [
        {"by": by, "group": group, "trimmed": trimmed}
        | measure(
            fake[chosen],
            values[chosen],
            None if decisions is None else decisions[chosen],
            people[chosen],
            resamples=settings.resamples,
            seed=settings.seed,
        )
        for by, group, chosen in _groups(labelled, fake)
        for trimmed, (values, decisions) in views.items()
    ]
    curves = [_CURVE.empty_table()]
    for trimmed, (values, _) in views.items() if 0 < fake.sum() < len(fake) else ():
        curve = weighted_curve(fake, values)
        curves.append(pa.table([np.full(len(curve[0]), trimmed), *curve], schema=_CURVE))
    return Evaluation(
        scores=scores,
        metrics=pa.Table.from_pylist(rows, _METRICS),
        curve=pa.concat_tables(curves),
        split=settings.split,
        protocol=protocol,
        total=sum(one.total for one in candidates),
        left_out=dict(sum((one.left_out for one in candidates), Counter())),
        notes=notes,
        embeddings=embeddings,
    )


def _groups(scores: pa.Table, fake: np.ndarray) -> Iterator[tuple[str, str, np.ndarray]]:
    def values(column: str, among: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        for value in sorted(scores[column].filter(among).drop_null().unique().to_pylist()):
            yield str(value), among & _equals(scores[column], value)

    everything = np.ones(len(fake), bool)
    yield "overall", "all", everything
    for name, chosen in values("manipulation", fake):
        yield "manipulation", name, chosen | ~fake
    for count, chosen in values("num_tracks", everything):
        yield "faces", count, chosen
    augmented, distracted = (scores[name].is_valid().to_numpy() for name in ("augmenter", "distractor"))
    if (augmented | distracted).any():
        # As in the DFDC paper, a video with both kinds counts under neither.
        yield "perturbation", "none", ~augmented & ~distracted
        yield "perturbation", "both", augmented & distracted
        for column, alone in (("augmenter", ~distracted), ("distractor", ~augmented)):
            for name, chosen in values(column, alone):
                yield column, name, chosen


def _equals(column: pa.ChunkedArray, value: Any) -> np.ndarray:
    return pc.equal(column, value).fill_null(False).to_numpy()
