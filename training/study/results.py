"""The figures of finished evaluations: all of them in one long table, and a recipe's choice of them in grids."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import pyarrow as pa

from ...core.errors import AvshardsError
from .grid import METRICS_FILE, Scoring, Trial
from .recipe import AVERAGE, Layout, Published, Recipe

CHANGE = "_change"
WITHIN = " / "  # between a protocol and a manipulation, in the name of a column
# A row, a column, and a metric such as auc or auc_change.
Cell = tuple[str, str, str]


@dataclass
class Grid:
    """The scores of one pair of caches, in per cent."""

    trained_on: str
    tested_on: str
    rows: list[str]
    columns: list[str] = field(default_factory=list)
    ours: dict[Cell, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))  # by seed
    paper: dict[Cell, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        return self.trained_on if self.trained_on == self.tested_on else f"{self.trained_on} to {self.tested_on}"

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def collect(recipe: Recipe, trials: Sequence[Trial]) -> tuple[pa.Table, list[Grid]]:
    """The long table has a row for each seed and each group of each evaluation, untrimmed and trimmed."""
    pairs: dict[tuple[str, str], list[tuple[Trial, Scoring]]] = defaultdict(list)
    for trial in trials:
        for scoring in trial.scorings:
            pairs[trial.cache.name, scoring.cache.name].append((trial, scoring))
    everything, grids = [], []
    for (trained_on, tested_on), members in pairs.items():
        grid = Grid(trained_on, tested_on, list(dict.fromkeys(row_name(*member) for member in members)))
        for trial, scoring in members:
            if not scoring.finished:
                grid.note(f"Not finished: {trial}.")
                continue
            stored = _read_metrics(scoring)
            _enter(grid, recipe.layout, trial, row_name(trial, scoring), stored)
            names = {"trained_on": trained_on, "tested_on": tested_on, "protocol": trial.settings.protocol}
            names |= {"variant": trial.variant, "evaluation": scoring.name}
            source = {"seed": trial.settings.seed, "run": str(trial.run)}
            everything += [names | source | row for row in stored["metrics"]]
        # A protocol without scores keeps an empty column, so that no average is taken without it.
        scored = {column.partition(WITHIN)[0] for column in grid.columns}
        grid.columns += sorted({trial.settings.protocol for trial, _ in members} - scored)
        if recipe.layout.average:
            _add_average(grid)
        if recipe.paper:
            _add_paper(grid, recipe.paper, members[0][0])
        grids.append(grid)
    return pa.Table.from_pylist(everything), grids


def _read_metrics(scoring: Scoring) -> dict[str, Any]:
    file = scoring.folder / METRICS_FILE
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise AvshardsError(f"{file} is damaged; restore it, or delete it to have the run scored again.") from error


def row_name(trial: Trial, scoring: Scoring) -> str:
    return f"{trial.variant} {scoring.name}".strip()


def _enter(grid: Grid, layout: Layout, trial: Trial, row: str, stored: dict[str, Any]) -> None:
    protocol, seed = trial.settings.protocol, trial.settings.seed
    if stored["left_out"]:
        grid.note(f"{protocol}: scored {stored['scored']} of {stored['total']} videos.")
    for note in stored["notes"]:
        grid.note(f"{protocol}: {note}")
    wanted = "manipulation" if layout.by_manipulation else "overall"
    groups = {(group["group"], group["trimmed"]): group for group in stored["metrics"] if group["by"] == wanted}
    for name in dict.fromkeys(name for name, _ in groups):
        column = f"{protocol}{WITHIN}{name}" if layout.by_manipulation else protocol
        if column not in grid.columns:
            grid.columns.append(column)
        for metric in layout.metrics:
            untrimmed, trimmed = groups[name, False][metric], groups[name, True][metric]
            if untrimmed is None:
                grid.note(f"{column}: {groups[name, False]['reason']}.")
                continue
            grid.ours[row, column, metric][seed] = 100 * untrimmed
            if layout.trimmed:
                grid.ours[row, column, metric + CHANGE][seed] = 100 * (trimmed - untrimmed)


def _add_average(grid: Grid) -> None:
    """Over the columns, for each seed that has them all."""
    for row, metric in {(row, metric) for row, _, metric in grid.ours}:
        columns = [grid.ours.get((row, column, metric), {}) for column in grid.columns]
        for seed in set(columns[0]).intersection(*columns):
            grid.ours[row, AVERAGE, metric][seed] = fmean(column[seed] for column in columns)
    grid.columns.insert(0, AVERAGE)


def _add_paper(grid: Grid, paper: Published, trial: Trial) -> None:
    cache = trial.cache
    if cache.dataset != paper.dataset or set(grid.columns) != set(paper.columns):
        protocols = ", ".join(column for column in paper.columns if column != AVERAGE)
        grid.note(f"The paper's figures are left out: they are for {paper.dataset} ({protocols}).")
    elif cache.policy != "paper":
        grid.note(
            f"The paper's figures are left out: they compare only with `avshards split CACHE --policy paper`, "
            f"and this split is {cache.policy}."
        )
    else:
        grid.columns = paper.columns
        grid.paper = {
            (row, column, metric): value
            for metric, rows in paper.figures.items()
            for row, values in rows.items()
            for column, value in zip(paper.columns, values, strict=True)
            if not math.isnan(value)
        }
