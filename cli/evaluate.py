"""`avshards evaluate`: a run's scores, or a file's, against the labels."""

import json
import re
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import AvshardsError
from ..core.settings import Given
from ..training.evaluation.rows import Grouping, MetricsRow
from ..training.evaluation.settings import EvaluationSettings, check_given_clips
from ..training.settings import DeviceSettings
from .options import with_settings
from .terminal import print_table

if TYPE_CHECKING:
    from ..training.evaluation.report import Evaluation

_OTHER_TITLES = ("AP", "accuracy", "log loss")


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
        has_model_options = embeddings or "aggregate" in given.values or "clips" in given.values
        if is_run or cache is not None or has_model_options:
            raise AvshardsError("A file of scores needs no model; use `avshards evaluate CACHE --scores FILE`.")
        from ..training.evaluation.evaluate_file import evaluate_scores

        evaluation = evaluate_scores(scores, run, settings=settings)
    else:
        from ..training.evaluation import evaluate_run
        from ..training.ranks import leads_here

        evaluation = evaluate_run.evaluate(
            run, cache, settings=settings, devices=devices, embeddings=embeddings, progress=True
        )
        if not leads_here():
            return
        out = out or _default_folder(run, cache, settings, evaluation.protocol)
    if as_json:
        print(json.dumps(evaluation.summary(), indent=2))
    else:
        print_evaluation(evaluation)
    if out:
        evaluation.save(out)
        typer.echo(f"Saved the scores and figures in {out}", err=as_json)


def _default_folder(run: str, cache: str | None, settings: EvaluationSettings, protocol: str) -> str:
    """A folder within the run, named for what was scored."""
    from ..core.digests import digest_of
    from ..core.storage import Location
    from ..training.evaluation.files import EVALUATIONS_FOLDER

    other_cache = Location.of(cache) if cache else None
    cache_name = other_cache.name if other_cache else "own"
    # The digest keeps apart evaluations that differ in anything else.
    words = [cache_name, settings.split, protocol, settings.aggregate, digest_of(other_cache, settings)]
    name = re.sub(r"[^\w-]+", "_", "-".join(words))
    return str(Location.of(run) / EVALUATIONS_FOLDER / name)


def print_evaluation(evaluation: "Evaluation") -> None:
    """Print what was scored, the figures of each group, and those of all videos together."""
    from ..core.text import listed

    left_out = f"; left out: {listed(evaluation.left_out)}" if evaluation.left_out else ""
    print(
        f"Scored {len(evaluation.scores)} of {evaluation.total} videos "
        f"(split {evaluation.split}, protocol {evaluation.protocol}){left_out}."
    )
    for note in evaluation.notes:
        print(note)
    metrics: list[MetricsRow] = evaluation.metrics.to_pylist()
    _print_groups(metrics)
    _print_overall([row for row in metrics if row["by"] == Grouping.OVERALL])


def _print_groups(metrics: list[MetricsRow]) -> None:
    all_videos = metrics[0]["videos"]
    trimmed_rows = {(row["by"], row["group"]): row for row in metrics if row["trimmed"]}
    table = []
    for row in metrics:
        repeats_overall = row["by"] == Grouping.FACES and row["videos"] == all_videos
        if row["trimmed"] or repeats_overall:
            continue
        aucs = [_auc(row)]
        if trimmed_rows:
            aucs.append(_auc(trimmed_rows[row["by"], row["group"]]))
        table.append([_group_name(row), row["reals"], row["fakes"], *aucs, *_other_figures(row), row["reason"] or ""])

    auc_titles = ["AUC", "AUC trimmed"] if trimmed_rows else ["AUC"]
    print("\nIn percent, with 95% intervals over people:")
    print_table(["group", "real", "fake", *auc_titles, *_OTHER_TITLES, ""], table)


def _print_overall(overall: list[MetricsRow]) -> None:
    table = []
    for row in overall:
        title = "trimmed" if row["trimmed"] else "untrimmed"
        precisions = [row["weighted_precision_10"], row["weighted_precision_50"], row["weighted_precision_90"]]
        table.append([title, *_other_figures(row), *map(_rounded, precisions)])

    print("\nOverall, with the weighted precision TP / (TP + 100 FP) at three recalls:")
    print_table(["", *_OTHER_TITLES, "at 10%", "at 50%", "at 90%"], table)


def _group_name(row: MetricsRow) -> str:
    if row["by"] in (Grouping.OVERALL, Grouping.MANIPULATION):
        return row["group"]
    return f"{row['by']}: {row['group']}"


def _auc(row: MetricsRow) -> str | None:
    return _percent(row["auc"], row["auc_low"], row["auc_high"])


def _other_figures(row: MetricsRow) -> list[str | float | None]:
    """The cells under `_OTHER_TITLES`."""
    ap = _percent(row["ap"], row["ap_low"], row["ap_high"])
    accuracy = _percent(row["accuracy"], row["accuracy_low"], row["accuracy_high"])
    return [ap, accuracy, _rounded(row["log_loss"])]


def _percent(value: float | None, low: float | None, high: float | None) -> str | None:
    """A figure in per cent, with its interval where it has one."""
    if value is None:
        return None
    if low is None or high is None:
        return f"{100 * value:.2f}"
    return f"{100 * value:.2f} ({100 * low:.1f}-{100 * high:.1f})"


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)
