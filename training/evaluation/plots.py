"""The DFDC paper's two plots: the weighted precision-recall curve, and log loss for each perturbation."""

import io

import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.figure import Figure

from ...core.storage import Location
from .files import CURVE_PLOT_FILE, PERTURBATIONS_PLOT_FILE
from .metrics import FALSE_POSITIVE_WEIGHT
from .rows import Grouping

_DOTS_PER_INCH = 120
_CURVE_SIZE_INCHES = (5.5, 4)
# The plot of perturbations grows with their number.
_BARS_WIDTH_INCHES = 6.5
_BAR_INCHES = 0.25
_AXIS_INCHES = 1
_PERTURBATION_GROUPINGS = [Grouping.AUGMENTER, Grouping.DISTRACTOR, Grouping.PERTURBATION]


def save_plots(folder: Location, metrics: pa.Table, curve: pa.Table) -> None:
    """Write each plot for which an evaluation's `metrics` and `curve` hold something to draw."""
    _replace_plot(folder / CURVE_PLOT_FILE, _draw_curve(curve))
    _replace_plot(folder / PERTURBATIONS_PLOT_FILE, _draw_perturbations(metrics))


def _replace_plot(file: Location, figure: Figure | None) -> None:
    if figure is None:
        file.delete()  # an earlier evaluation's would pass for this one's
        return
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=_DOTS_PER_INCH)
    file.write_bytes(picture.getvalue())


def _draw_curve(curve: pa.Table) -> Figure | None:
    if not len(curve):
        return None
    figure = Figure(_CURVE_SIZE_INCHES, layout="constrained")
    axes = figure.subplots()
    # Until a fake is found the precision is 0, which a logarithmic axis cannot show.
    finds_a_fake = pc.field("recall") > 0
    for trimmed in curve["trimmed"].unique().to_pylist():
        points = curve.filter((pc.field("trimmed") == trimmed) & finds_a_fake)
        label = "trimmed" if trimmed else "untrimmed"
        axes.step(points["recall"].to_numpy(), points["weighted_precision"].to_numpy(), label=label)
    axes.set(xlabel="Recall", ylabel=f"TP / (TP + {FALSE_POSITIVE_WEIGHT} FP)", yscale="log", xlim=(0, 1.01))
    axes.legend()
    return figure


def _draw_perturbations(metrics: pa.Table) -> Figure | None:
    is_perturbation = pc.field("by").isin(_PERTURBATION_GROUPINGS)
    groups = metrics.filter(is_perturbation & pc.field("log_loss").is_valid() & ~pc.field("trimmed"))
    if not len(groups):
        return None
    # Bars are drawn from the bottom up, so each kind's worst group ends up on top.
    groups = groups.sort_by([("by", "descending"), ("log_loss", "ascending")])
    labels = [f"{row['by']}: {row['group']} ({row['videos']})" for row in groups.to_pylist()]
    positions = range(len(groups))

    figure = Figure((_BARS_WIDTH_INCHES, _AXIS_INCHES + _BAR_INCHES * len(groups)), layout="constrained")
    axes = figure.subplots()
    axes.barh(positions, groups["log_loss"].to_numpy())
    axes.set_yticks(positions, labels, parse_math=False)
    axes.set(xlabel="Log loss")
    return figure
