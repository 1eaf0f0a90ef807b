"""avshards evaluate"""

import json
import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.errors import AvshardsError
from ..core.settings import Given
from ..training.evaluation.settings import EvaluationSettings, check_given_clips
from ..training.settings import DeviceSettings
from .options import with_settings
from .terminal import print_table

if TYPE_CHECKING:
    from ..training.evaluation.report import Evaluation


@with_settings
def evaluate(
    run: Annotated[str, typer.Argument(help="The run's folder; with --scores, the cache.")],
    cache: Annotated[str | None, typer.Argument(help="Another cache than the run's own.")] = None,
    *,
    scores: Annotated[str | None, typer.Option(metavar="FILE", help="Judge this table of path and score.")] = None,
    out: Annotated[str | None, typer.Option(help="Where results go. By default under RUN/evaluations.")] = None,
    embeddings: Annotated[bool, typer.Option("--embeddings", help="Add each video's embedding to its score.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
    given: Given[EvaluationSettings],
    devices: DeviceSettings,
) -> None:
    """Score a run on people it has not seen, or judge another model's scores."""
    from ..core.storage import Location

    check_given_clips(given)
    settings = given.settings
    if scores is not None:
        is_run = (Location.of(run) / "run.json").exists()
        if is_run or cache is not None or embeddings or given.values.keys() & {"aggregate", "clips"}:
            raise AvshardsError("A file of scores needs no model; use `avshards evaluate CACHE --scores FILE`.")
        from ..training.evaluation.evaluate_file import evaluate_scores

        evaluation = evaluate_scores(scores, run, settings=settings)
    else:
        from ..core.digests import digest_of
        from ..training.evaluation import evaluate_run as of_run
        from ..training.ranks import leads_here

        evaluation = of_run.evaluate(
            run, cache, settings=settings, devices=devices, embeddings=embeddings, progress=True
        )
        if not leads_here():
            return
        other = Location.of(cache) if cache else None
        words = [other.name if other else "own", settings.split, evaluation.protocol, settings.aggregate]
        # The digest keeps apart evaluations that differ in anything else.
        words.append(digest_of(other, settings))
        out = out or str(Location.of(run) / "evaluations" / re.sub(r"[^\w-]+", "_", "-".join(words)))
    if as_json:
        print(json.dumps(evaluation.summary(), indent=2))
    else:
        print_evaluation(evaluation)
    if out:
        evaluation.save(out)
        typer.echo(f"Saved the scores and figures in {out}", err=as_json)


def print_evaluation(evaluation: "Evaluation") -> None:
    from ..core.text import listed

    left_out = f"; left out: {listed(evaluation.left_out)}" if evaluation.left_out else ""
    print(
        f"Scored {len(evaluation.scores)} of {evaluation.total} videos "
        f"(split {evaluation.split}, protocol {evaluation.protocol}){left_out}."
    )
    for note in evaluation.notes:
        print(note)
    rows = evaluation.metrics.to_pylist()
    trimmed = {(row["by"], row["group"]): row for row in rows if row["trimmed"]}
    table = [
        [
            row["group"] if row["by"] in ("overall", "manipulation") else f"{row['by']}: {row['group']}",
            *(row["reals"], row["fakes"], _percent(row, "auc")),
            *([_percent(trimmed[row["by"], row["group"]], "auc")] if trimmed else []),
            *(_percent(row, "ap"), _percent(row, "accuracy"), _rounded(row["log_loss"]), row["reason"] or ""),
        ]
        for row in rows
        if not row["trimmed"] and (row["by"] != "faces" or row["videos"] < rows[0]["videos"])
    ]
    beside = ["AUC trimmed"] if trimmed else []
    print("\nIn percent, with 95% intervals over people:")
    print_table(["group", "real", "fake", "AUC", *beside, "AP", "accuracy", "log loss", ""], table)
    print("\nOverall, with the weighted precision TP / (TP + 100 FP) at three recalls:")
    weighted = [name for name in rows[0] if name.startswith("weighted_precision")]
    print_table(
        ["", "AP", "accuracy", "log loss", *(f"at {name[-2:]}%" for name in weighted)],
        (
            ["trimmed" if row["trimmed"] else "untrimmed", _percent(row, "ap"), _percent(row, "accuracy")]
            + [_rounded(row[name]) for name in ("log_loss", *weighted)]
            for row in rows
            if row["by"] == "overall"
        ),
    )


def _percent(row: dict[str, Any], name: str) -> str | None:
    value, low, high = row[name], row[f"{name}_low"], row[f"{name}_high"]
    if value is None:
        return None
    return f"{100 * value:.2f}" + ("" if low is None else f" ({100 * low:.1f}-{100 * high:.1f})")


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)
