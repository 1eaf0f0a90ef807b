"""A study's figure: its scores as bars, or its models' embedding spaces."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib

from ...core.storage import Location
from .bar_chart import draw_bar_chart
from .embedding_plot import draw_embeddings
from .recipe import Layout
from .score_grid import Grid
from .trials import Trial

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a dollar sign in a name is no formula
    "font.size": 9,
    "pdf.fonttype": 42,  # TrueType, since publishers refuse the default Type 3 fonts
}
_DOTS_PER_INCH = 130


def save_figure(folder: Location, layout: Layout, trials: Sequence[Trial], grids: Sequence[Grid]) -> None:
    """Draw the figure that `layout` asks for, and write it to figure.png and figure.pdf in `folder`."""
    with matplotlib.rc_context(_STYLE):
        figure = draw_embeddings(trials) if layout.figure == "embeddings" else draw_bar_chart(grids, layout)
        figure.suptitle(layout.title)
        for suffix in ("png", "pdf"):
            picture = io.BytesIO()
            figure.savefig(picture, format=suffix, dpi=_DOTS_PER_INCH)
            (folder / f"figure.{suffix}").write_bytes(picture.getvalue())
