"""The embedding spaces of a study's models, each flattened by t-SNE and coloured by manipulation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.parquet as pq
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ...manifests.schema import Label
from ..evaluation.files import SCORES_FILE
from .trials import Scoring, Trial

# Sizes in inches.
_PANEL_WIDTH_INCHES = 4
_PANEL_HEIGHT_INCHES = 3.6
_LEGEND_INCHES = 2.5
_TITLE_INCHES = 0.4

# scikit-learn's default.
_PERPLEXITY = 30
# t-SNE looks at this many neighbours for each unit of perplexity, so few videos need a lower one.
_NEIGHBOURS_PER_PERPLEXITY = 3

# In points. Between these bounds, markers shrink as videos grow in number, so that together they cover the same area.
_SMALLEST_MARKER = 2.5
_LARGEST_MARKER = 6
_MARKER_SCALE = 90
_SEEN_MARKER = "o"
_UNSEEN_MARKER = "x"


@dataclass(frozen=True)
class _Panel:
    """The place of one model's plot in the figure."""

    row: str
    column: str


class _Palette:
    """Gives each manipulation the same colour in every panel."""

    def __init__(self) -> None:
        self.colours = {Label.REAL.value: "black"}

    def colour_of(self, manipulation: str) -> str:
        if manipulation not in self.colours:
            fakes_so_far = len(self.colours) - 1
            self.colours[manipulation] = f"C{fakes_so_far}"  # the next of Matplotlib's cycle
        return self.colours[manipulation]


def draw_embeddings(trials: Sequence[Trial]) -> Figure:
    """Draw a panel for each finished evaluation of the first seed: variants downwards, protocols across."""
    panels = _panels_of(trials)
    rows = list(dict.fromkeys(panel.row for panel in panels))
    columns = list(dict.fromkeys(panel.column for panel in panels))
    width = _LEGEND_INCHES + _PANEL_WIDTH_INCHES * len(columns)
    height = _TITLE_INCHES + _PANEL_HEIGHT_INCHES * len(rows)
    figure = Figure((width, height), layout="constrained")

    palette = _Palette()
    for panel, (trial, scoring) in panels.items():
        position = rows.index(panel.row) * len(columns) + columns.index(panel.column)
        axes = figure.add_subplot(len(rows), len(columns), position + 1)
        _draw_panel(axes, trial, scoring, palette)
        axes.set(title=f"{panel.row}: {panel.column}", xticks=[], yticks=[])
    figure.legend(handles=_legend_entries(palette), loc="outside right center", frameon=False)
    return figure


def _panels_of(trials: Sequence[Trial]) -> dict[_Panel, tuple[Trial, Scoring]]:
    first_seed = min(trial.settings.seed for trial in trials)
    panels = {}
    for trial in trials:
        for scoring in trial.scorings:
            if trial.settings.seed == first_seed and scoring.finished:
                panel = _Panel(row=trial.row_name(scoring), column=f"{scoring.cache.name}, {trial.settings.protocol}")
                panels[panel] = (trial, scoring)
    return panels


def _draw_panel(axes: Axes, trial: Trial, scoring: Scoring, palette: _Palette) -> None:
    from ..runs import load_run  # it imports torch, which a bar chart does without

    seen_in_training = load_run(trial.run).record.classes
    manipulations, embeddings = _read_embeddings(scoring)
    if len(embeddings) < 2:
        return  # t-SNE needs a pair
    points = _flatten(embeddings)
    marker_size = np.clip(_MARKER_SCALE / len(points) ** 0.5, _SMALLEST_MARKER, _LARGEST_MARKER)

    # The unseen manipulations are drawn last, so that they lie on top.
    names = set(manipulations)
    for name in [*sorted(names.intersection(seen_in_training)), *sorted(names.difference(seen_in_training))]:
        xs, ys = points[manipulations == name].T
        marker = _SEEN_MARKER if name in seen_in_training else _UNSEEN_MARKER
        axes.plot(xs, ys, marker, color=palette.colour_of(name), fillstyle="none", markersize=marker_size)


def _read_embeddings(scoring: Scoring) -> tuple[np.ndarray, np.ndarray]:
    """The labelled videos' manipulations, as text [videos], and their embeddings, as float [videos, width]."""
    with (scoring.folder / SCORES_FILE).open() as file:
        scores = pq.read_table(file, columns=["manipulation", "embedding"]).drop_null()
    return scores["manipulation"].to_numpy(), np.stack(scores["embedding"].to_numpy())


def _flatten(embeddings: np.ndarray) -> np.ndarray:
    """Place embeddings [videos, width] in a plane, as float [videos, 2]."""
    from sklearn.manifold import TSNE  # slow to import, and a bar chart does without

    neighbours = len(embeddings) - 1
    perplexity = min(_PERPLEXITY, neighbours / _NEIGHBOURS_PER_PERPLEXITY)
    return TSNE(perplexity=perplexity, random_state=0).fit_transform(embeddings)


def _legend_entries(palette: _Palette) -> list[Line2D]:
    def entry(label: str, marker: str, colour: str) -> Line2D:
        return Line2D([], [], marker=marker, color=colour, linestyle="", label=label)

    squares = [entry(name, "s", colour) for name, colour in palette.colours.items()]
    return [*squares, entry("seen in training", _SEEN_MARKER, "grey"), entry("unseen", _UNSEEN_MARKER, "grey")]
