"""Gathering the figures of finished evaluations: all of them in one long table, and a recipe's choice in grids."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from ...core.errors import AvshardsError
from ..evaluation.files import METRICS_FILE
from ..evaluation.rows import Summary
from .recipe import Recipe
from .score_grid import Grid
from .trials import Scoring, Trial


@dataclass(frozen=True)
class _Result:
    """What one evaluation of one trial has saved."""

    trial: Trial
    scoring: Scoring
    summary: Summary | None  # None while it is not finished


def collect(recipe: Recipe, trials: Sequence[Trial]) -> tuple[pa.Table, list[Grid]]:
    """Read what the trials' evaluations have saved.

    Returns:
        The long table, with a row for each group of each finished evaluation, untrimmed and trimmed; and a grid for
        each pair of a training cache and a test cache.

    Raises:
        AvshardsError: An evaluation's metrics are damaged.
    """
    results_by_caches: dict[tuple[str, str], list[_Result]] = defaultdict(list)
    for trial in trials:
        for scoring in trial.scorings:
            result = _Result(trial, scoring, _read_summary(scoring))
            results_by_caches[trial.cache.name, scoring.cache.name].append(result)

    rows = [row for results in results_by_caches.values() for result in results for row in _long_rows(result)]
    grids = [_grid_of(results, recipe) for results in results_by_caches.values()]
    return pa.Table.from_pylist(rows), grids


def _read_summary(scoring: Scoring) -> Summary | None:
    if not scoring.finished:
        return None
    file = scoring.folder / METRICS_FILE
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise AvshardsError(f"{file} is damaged; restore it, or delete it to have the run scored again.") from error


def _long_rows(result: _Result) -> Iterator[dict[str, object]]:
    """The rows of an evaluation's metrics, each after the columns that say where it comes from."""
    if result.summary is None:
        return
    trial = result.trial
    origin = {
        "trained_on": trial.cache.name,
        "tested_on": result.scoring.cache.name,
        "protocol": trial.settings.protocol,
        "variant": trial.variant,
        "evaluation": result.scoring.name,
        "seed": trial.settings.seed,
        "run": str(trial.run),
    }
    for figures in result.summary["metrics"]:
        yield {**origin, **figures}


def _grid_of(results: list[_Result], recipe: Recipe) -> Grid:
    """Lay out results that share their training cache and their test cache."""
    first = results[0]
    row_names = dict.fromkeys(result.trial.row_name(result.scoring) for result in results)
    grid = Grid(trained_on=first.trial.cache.name, tested_on=first.scoring.cache.name, rows=list(row_names))
    for result in results:
        trial = result.trial
        if result.summary is None:
            grid.note(f"Not finished: {trial}.")
            continue
        grid.add_evaluation(
            result.summary,
            recipe.layout,
            row=trial.row_name(result.scoring),
            protocol=trial.settings.protocol,
            seed=trial.settings.seed,
        )
    grid.add_empty_columns({result.trial.settings.protocol for result in results})
    if recipe.layout.average:
        grid.add_average()
    if recipe.paper:
        grid.add_paper(recipe.paper, first.trial.cache)
    return grid
