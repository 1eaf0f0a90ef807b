"""A study's picture: its scores as bars, or its models' embedding spaces."""

import io
import itertools
from collections.abc import Sequence
from statistics import fmean

import matplotlib
import numpy as np
import pyarrow.parquet as pq
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ...core.storage import Location
from ...manifests.protocols import REAL
from .grid import Scoring, Trial
from .recipe import Layout
from .results import CHANGE, WITHIN, Grid, row_name
from .tables import metric_name, short_name

_PERPLEXITY = 30


def save_figure(folder: Location, layout: Layout, trials: Sequence[Trial], grids: Sequence[Grid]) -> None:
    """Writes figure.png and figure.pdf."""
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9, "pdf.fonttype": 42}):
        figure = _embeddings(trials) if layout.figure == "embeddings" else _bars(grids, layout)
        figure.suptitle(layout.title)
        for suffix in ("png", "pdf"):
            picture = io.BytesIO()
            figure.savefig(picture, format=suffix, dpi=130)
            (folder / f"figure.{suffix}").write_bytes(picture.getvalue())


def _bars(grids: Sequence[Grid], layout: Layout) -> Figure:
    panels = list(itertools.product(grids, layout.metrics))
    width = max(len(grid.columns) * max(1.15, 0.22 * len(grid.rows)) for grid in grids)
    figure = Figure((3.5 + max(width, 3), 0.4 + 3 * len(panels)), layout="constrained")
    for axes, (grid, metric) in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
        _draw_bars(axes, grid, metric)
    return figure


def _draw_bars(axes: Axes, grid: Grid, metric: str) -> None:
    width = 0.8 / len(grid.rows)
    marks: dict[str, list[tuple[float, float]]] = {"one seed": [], "trimmed": [], "paper": []}
    for number, row in enumerate(grid.rows):
        places = np.arange(len(grid.columns)) + (number + 0.5) * width - 0.4
        heights = []
        for place, column in zip(places, grid.columns, strict=True):
            values = grid.ours.get((row, column, metric), {}).values()
            heights.append(fmean(values) if values else np.nan)
            marks["one seed"] += [(place, value) for value in values if len(values) > 1]
            if changes := grid.ours.get((row, column, metric + CHANGE)):
                marks["trimmed"].append((place, heights[-1] + fmean(changes.values())))
            if (row, column, metric) in grid.paper:
                marks["paper"].append((place, grid.paper[row, column, metric]))
        axes.bar(places, heights, 0.92 * width, label=row)
    for (name, points), marker in zip(marks.items(), ".v_", strict=True):
        if points:
            face = "white" if name == "trimmed" else "black"
            axes.plot(*zip(*points, strict=True), marker, color="black", markerfacecolor=face, label=name)
    if metric == "auc":
        axes.axhline(50, color="grey", linestyle=":", linewidth=1, zorder=0)
    names = [short_name(column).replace(WITHIN, ":\n").replace(" (", "\n(") for column in grid.columns]
    axes.set_xticks(range(len(names)), names)
    axes.set(title=grid.title, ylabel=f"{metric_name(metric)}, %", ylim=(0, 104), xlim=(-0.6, len(names) - 0.4))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _embeddings(trials: Sequence[Trial]) -> Figure:
    """A panel for each model of the first seed: variants downwards, protocols across."""
    first_seed = min(trial.settings.seed for trial in trials)
    panels = {
        (row_name(trial, scoring), f"{scoring.cache.name}, {trial.settings.protocol}"): (trial, scoring)
        for trial in trials
        for scoring in trial.scorings
        if trial.settings.seed == first_seed and scoring.finished
    }
    rows, columns = (list(dict.fromkeys(place[axis] for place in panels)) for axis in (0, 1))
    figure = Figure((2.5 + 4 * len(columns), 0.4 + 3.6 * len(rows)), layout="constrained")
    colours = {REAL: "black"}
    for (row, column), (trial, scoring) in panels.items():
        axes = figure.add_subplot(len(rows), len(columns), rows.index(row) * len(columns) + columns.index(column) + 1)
        _draw_embeddings(axes, trial, scoring, colours)
        axes.set(title=f"{row}: {column}", xticks=[], yticks=[])
    keys = [(name, "s", colour) for name, colour in colours.items()]
    keys += [("seen in training", "o", "grey"), ("unseen", "x", "grey")]
    handles = [Line2D([], [], marker=marker, color=colour, ls="", label=name) for name, marker, colour in keys]
    figure.legend(handles=handles, loc="outside right center", frameon=False)
    return figure


def _draw_embeddings(axes: Axes, trial: Trial, scoring: Scoring, colours: dict[str, str]) -> None:
    from sklearn.manifold import TSNE

    from ..runs import load_run

    seen = load_run(trial.run).record.classes
    with (scoring.folder / "scores.parquet").open() as file:
        scores = pq.read_table(file, columns=["manipulation", "embedding"]).drop_null()
    vectors, names = np.stack(scores["embedding"].to_numpy()), scores["manipulation"].to_numpy()
    if len(vectors) < 2:
        return
    points = TSNE(perplexity=min(_PERPLEXITY, (len(vectors) - 1) / 3), random_state=0).fit_transform(vectors)
    size = np.clip(90 / len(vectors) ** 0.5, 2.5, 6)
    for name in sorted(set(names), key=lambda name: (name not in seen, name)):
        colour = colours.setdefault(name, f"C{len(colours) - 1}")
        xs, ys = points[names == name].T
        axes.plot(xs, ys, "o" if name in seen else "x", color=colour, fillstyle="none", markersize=size)
