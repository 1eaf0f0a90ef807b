"""The DFDC paper's two figures: the weighted precision-recall curve, and log loss for each perturbation."""

import io

import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.figure import Figure

from ...core.storage import Location
from .metrics import FALSE_POSITIVE_WEIGHT


def save_plots(folder: Location, metrics: pa.Table, curve: pa.Table) -> None:
    for name, figure in (("weighted_precision", _curve(curve)), ("perturbations", _perturbations(metrics))):
        if figure is None:
            (folder / f"{name}.png").delete()  # an earlier evaluation's
            continue
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=120)
        (folder / f"{name}.png").write_bytes(picture.getvalue())


def _curve(curve: pa.Table) -> Figure | None:
    if not len(curve):
        return None
    figure = Figure((5.5, 4), layout="constrained")
    axes = figure.subplots()
    for trimmed in curve["trimmed"].unique().to_pylist():
        own = curve.filter((pc.field("trimmed") == trimmed) & (pc.field("recall") > 0))
        name = "trimmed" if trimmed else "untrimmed"
        axes.step(own["recall"].to_numpy(), own["weighted_precision"].to_numpy(), label=name)
    axes.set(xlabel="Recall", ylabel=f"TP / (TP + {FALSE_POSITIVE_WEIGHT} FP)", yscale="log", xlim=(0, 1.01))
    axes.legend()
    return figure


def _perturbations(metrics: pa.Table) -> Figure | None:
    perturbed = pc.field("by").isin(["augmenter", "distractor", "perturbation"]) & pc.field("log_loss").is_valid()
    rows = metrics.filter(perturbed & ~pc.field("trimmed")).sort_by([("by", "descending"), ("log_loss", "ascending")])
    if not len(rows):
        return None
    figure = Figure((6.5, 1 + 0.25 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(rows)), rows["log_loss"].to_numpy())
    names = [f"{row['by']}: {row['group']} ({row['videos']})" for row in rows.to_pylist()]
    axes.set_yticks(range(len(rows)), names, parse_math=False)
    axes.set(xlabel="Log loss")
    return figure
