"""A recipe's choice of figures, by row, column and metric. Its tables and its bar chart are made from these."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from ..evaluation.rows import Grouping, MetricsRow, Summary
from .caches import StudiedCache
from .recipe import Layout, Published

# The name of the column that holds the mean of the others.
AVERAGE = "average"
# It stands between a protocol and a manipulation, in the name of a column.
COLUMN_SEPARATOR = " / "


class Cell(NamedTuple):
    """The place of one figure in a grid."""

    row: str  # a variant, with the name of an evaluation if the recipe has several
    column: str  # a protocol, a protocol and a manipulation, or `AVERAGE`
    metric: str  # such as auc, or auc_change

    @property
    def trimming_change(self) -> "Cell":
        """The cell that holds how much this one changes when silence is trimmed."""
        return Cell(self.row, self.column, f"{self.metric}_change")


@dataclass
class Grid:
    """The figures of the models that were trained on one cache and tested on one cache, in per cent."""

    trained_on: str
    tested_on: str
    rows: list[str]
    columns: list[str] = field(default_factory=list)
    ours: dict[Cell, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))  # by seed
    paper: dict[Cell, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        if self.trained_on == self.tested_on:
            return self.trained_on
        return f"{self.trained_on} to {self.tested_on}"

    def our_values(self, cell: Cell) -> list[float]:
        """Our figure for each seed that has one."""
        return list(self.ours.get(cell, {}).values())

    def paper_values(self, cell: Cell) -> list[float]:
        """The paper's figure, as a list of one or none."""
        return [self.paper[cell]] if cell in self.paper else []

    def note(self, text: str) -> None:
        """Add a note, unless another seed or variant has given the same."""
        if text not in self.notes:
            self.notes.append(text)

    def add_evaluation(self, summary: Summary, layout: Layout, *, row: str, protocol: str, seed: int) -> None:
        """Take from an evaluation its notes, and the figures that `layout` asks for."""
        if summary["left_out"]:
            self.note(f"{protocol}: scored {summary['scored']} of {summary['total']} videos.")
        for note in summary["notes"]:
            self.note(f"{protocol}: {note}")

        grouping = Grouping.MANIPULATION if layout.by_manipulation else Grouping.OVERALL
        groups = [figures for figures in summary["metrics"] if figures["by"] == grouping]
        untrimmed = {figures["group"]: figures for figures in groups if not figures["trimmed"]}
        trimmed = {figures["group"]: figures for figures in groups if figures["trimmed"]}
        for group in untrimmed:
            column = f"{protocol}{COLUMN_SEPARATOR}{group}" if layout.by_manipulation else protocol
            self._add_group(untrimmed[group], trimmed[group], layout, row=row, column=column, seed=seed)

    def _add_group(
        self, untrimmed: MetricsRow, trimmed: MetricsRow, layout: Layout, *, row: str, column: str, seed: int
    ) -> None:
        if column not in self.columns:
            self.columns.append(column)
        for metric in layout.metrics:
            value = untrimmed[metric]
            trimmed_value = trimmed[metric]
            if value is None:
                self.note(f"{column}: {untrimmed['reason']}.")
                continue
            cell = Cell(row, column, metric)
            self.ours[cell][seed] = 100 * value
            if layout.trimmed and trimmed_value is not None:
                self.ours[cell.trimming_change][seed] = 100 * (trimmed_value - value)

    def add_empty_columns(self, protocols: set[str]) -> None:
        """Give a column to each protocol that has no scores, so that no average is taken without it."""
        scored = {column.partition(COLUMN_SEPARATOR)[0] for column in self.columns}
        self.columns += sorted(protocols - scored)

    def add_average(self) -> None:
        """Put first the mean over the columns, for each seed that has them all."""
        for row, metric in {(cell.row, cell.metric) for cell in self.ours}:
            columns = [self.ours.get(Cell(row, column, metric), {}) for column in self.columns]
            complete_seeds = set(columns[0]).intersection(*columns)
            for seed in complete_seeds:
                self.ours[Cell(row, AVERAGE, metric)][seed] = fmean(by_seed[seed] for by_seed in columns)
        self.columns.insert(0, AVERAGE)

    def add_paper(self, paper: Published, training_cache: StudiedCache) -> None:
        """Add the paper's figures if they compare with ours, and else a note on why they do not."""
        if training_cache.dataset != paper.dataset or set(self.columns) != set(paper.columns):
            protocols = ", ".join(column for column in paper.columns if column != AVERAGE)
            self.note(f"The paper's figures are left out: they are for {paper.dataset} ({protocols}).")
            return
        if training_cache.policy != "paper":
            self.note(
                "The paper's figures are left out: they compare only with `avshards split CACHE --policy paper`, "
                f"and this split is {training_cache.policy}."
            )
            return
        self.columns = paper.columns  # in the paper's order
        for metric, rows in paper.figures.items():
            for row, values in rows.items():
                for column, value in zip(paper.columns, values, strict=True):
                    if not math.isnan(value):
                        self.paper[Cell(row, column, metric)] = value
