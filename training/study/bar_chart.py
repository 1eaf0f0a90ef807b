"""Grids as bar charts: a group of bars for each column, and in it a bar for each row."""

import itertools
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .recipe import Layout, Metric
from .score_grid import COLUMN_SEPARATOR, Cell, Grid
from .tables import metric_name, short_name

# Sizes in inches. A group of bars is as wide as its bars need, or else as its label does.
_BAR_INCHES = 0.22
_LABEL_INCHES = 1.15
_NARROWEST_PANEL_INCHES = 3
_PANEL_HEIGHT_INCHES = 3
_LEGEND_INCHES = 3.5
_TITLE_INCHES = 0.4

# Groups stand 1 apart on the x axis. Their bars take this much of it, and the rest is the gap.
_GROUP_WIDTH = 0.8
# A bar fills this share of its place, which leaves a thin line between neighbours.
_BAR_FILL = 0.92
# The axis runs past 100%, so that a mark at 100% shows whole.
_TOP_PERCENT = 104
_CHANCE_AUC_PERCENT = 50

# A place on the x axis, and a figure in per cent.
_Point = tuple[float, float]


def draw_bar_chart(grids: Sequence[Grid], layout: Layout) -> Figure:
    """Draw a panel for each grid and metric, one below another."""
    panels = list(itertools.product(grids, layout.metrics))
    width = _LEGEND_INCHES + max(_panel_inches(grid) for grid in grids)
    height = _TITLE_INCHES + _PANEL_HEIGHT_INCHES * len(panels)
    figure = Figure((width, height), layout="constrained")
    all_axes = figure.subplots(len(panels), squeeze=False).flatten()
    for axes, (grid, metric) in zip(all_axes, panels, strict=True):
        _draw_bars(axes, grid, metric)
        _draw_marks(axes, grid, metric)
        if metric == "auc":
            axes.axhline(_CHANCE_AUC_PERCENT, color="grey", linestyle=":", linewidth=1, zorder=0)
        _label_panel(axes, grid, metric)
    return figure


def _panel_inches(grid: Grid) -> float:
    group_inches = max(_LABEL_INCHES, _BAR_INCHES * len(grid.rows))
    return max(len(grid.columns) * group_inches, _NARROWEST_PANEL_INCHES)


def _bar_centres(grid: Grid, row: str) -> np.ndarray:
    """Where a row's bars stand on the x axis, as float [columns]."""
    bar_spacing = _GROUP_WIDTH / len(grid.rows)
    from_group_edge = (grid.rows.index(row) + 0.5) * bar_spacing
    return np.arange(len(grid.columns)) + from_group_edge - _GROUP_WIDTH / 2


def _draw_bars(axes: Axes, grid: Grid, metric: Metric) -> None:
    """A bar's height is the mean over the seeds."""
    bar_spacing = _GROUP_WIDTH / len(grid.rows)
    for row in grid.rows:
        values_by_column = [grid.our_values(Cell(row, column, metric)) for column in grid.columns]
        heights = [fmean(values) if values else np.nan for values in values_by_column]
        axes.bar(_bar_centres(grid, row), heights, _BAR_FILL * bar_spacing, label=row)


def _draw_marks(axes: Axes, grid: Grid, metric: Metric) -> None:
    """Mark on each bar the figures of its seeds, its figure with silence trimmed, and the paper's."""
    of_seeds: list[_Point] = []
    trimmed: list[_Point] = []
    of_paper: list[_Point] = []
    for row in grid.rows:
        for x, column in zip(_bar_centres(grid, row), grid.columns, strict=True):
            cell = Cell(row, column, metric)
            values = grid.our_values(cell)
            changes = grid.our_values(cell.trimming_change)
            if len(values) > 1:
                of_seeds += [(x, value) for value in values]
            if changes:
                trimmed.append((x, fmean(values) + fmean(changes)))
            if cell in grid.paper:
                of_paper.append((x, grid.paper[cell]))
    _draw_points(axes, of_seeds, label="one seed", marker=".", fill="black")
    _draw_points(axes, trimmed, label="trimmed", marker="v", fill="white")
    _draw_points(axes, of_paper, label="paper", marker="_", fill="black")


def _draw_points(axes: Axes, points: list[_Point], *, label: str, marker: str, fill: str) -> None:
    if not points:
        return  # and the legend gets no entry
    xs, ys = zip(*points, strict=True)
    axes.plot(xs, ys, marker, color="black", markerfacecolor=fill, label=label)


def _label_panel(axes: Axes, grid: Grid, metric: Metric) -> None:
    labels = [_column_label(column) for column in grid.columns]
    axes.set_xticks(range(len(labels)), labels)
    axes.set(
        title=grid.title,
        ylabel=f"{metric_name(metric)}, %",
        ylim=(0, _TOP_PERCENT),
        xlim=(-0.6, len(labels) - 0.4),  # the same margin beside the first group and the last
    )
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _column_label(column: str) -> str:
    """A column's name, with the protocol, the method and its audio label each on a line."""
    return short_name(column).replace(COLUMN_SEPARATOR, ":\n").replace(" (", "\n(")
