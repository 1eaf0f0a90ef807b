"""Grids as rows of text, and those as Markdown and LaTeX."""

import re
from collections.abc import Callable, Sequence
from statistics import fmean, stdev

from .recipe import Layout, Metric
from .score_grid import COLUMN_SEPARATOR, Cell, Grid

_METRIC_NAMES: dict[Metric, str] = {"auc": "AUC", "ap": "AP", "accuracy": "Accuracy"}
_PROTOCOL_KIND = re.compile(rf"^(method:|family:|established:|standard{COLUMN_SEPARATOR})")
# An underscore within a word means nothing to Markdown, and names of methods have many.
_MARKDOWN_SPECIAL = re.compile(r"([\\`*\[\]<>|&$~]|(?<!\w)_|_(?!\w))")
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, these two would be read as part of the \\ that ends the row before.
        "[": "{[}",
        "*": "{*}",
        "±": r"$\pm$",
        "\n": " ",
    }
)


def text_rows(grid: Grid, layout: Layout) -> list[list[str]]:
    """Word a grid: the header, then each of our rows with the paper's beneath it, then the paper's other models.

    Manipulations are many and their names long, so a table of them is turned on its side.
    """

    def texts_of(row: str, values_of: Callable[[Cell], list[float]]) -> list[str]:
        cells = [Cell(row, column, metric) for column in grid.columns for metric in layout.metrics]
        return [_cell_text(values_of(cell), values_of(cell.trimming_change)) for cell in cells]

    paper_rows = [cell.row for cell in grid.paper]
    lines = [["", *_column_titles(grid, layout)]]
    for row in dict.fromkeys([*grid.rows, *paper_rows]):
        if row in grid.rows:
            lines.append([row, *texts_of(row, grid.our_values)])
        if row in paper_rows:
            lines.append([f"{row} (paper)", *texts_of(row, grid.paper_values)])
    if layout.by_manipulation:
        return [list(column) for column in zip(*lines, strict=True)]
    return lines


def _column_titles(grid: Grid, layout: Layout) -> list[str]:
    """A title for each column and metric. A single metric is named by the caption alone."""
    if len(layout.metrics) == 1:
        return [short_name(column) for column in grid.columns]
    return [f"{short_name(column)} {metric_name(metric)}" for column in grid.columns for metric in layout.metrics]


def _cell_text(values: list[float], trimming_changes: list[float]) -> str:
    """The mean over the seeds, its deviation, and what trimming changes, as in `90.00 ± 1.00 (-3.00)`."""
    if not values:
        return "-"
    text = f"{fmean(values):.2f}"
    if len(values) > 1:
        text += f" ± {stdev(values):.2f}"
    if trimming_changes:
        text += f" ({fmean(trimming_changes):+z.2f})"  # z turns -0.00 into +0.00
    return text


def caption(layout: Layout, seeds: int) -> str:
    """Say what a table's cells hold."""
    metrics = " and ".join(metric_name(metric) for metric in layout.metrics)
    spread = f", as mean ± standard deviation over {seeds} seeds" if seeds > 1 else ""
    change = " In parentheses, what trimming silence changes." if layout.trimmed else ""
    return f"{metrics} in per cent{spread}.{change}"


def metric_name(metric: Metric) -> str:
    """A metric's name as tables and figures print it."""
    return _METRIC_NAMES[metric]


def short_name(column: str) -> str:
    """A column's name without the kind of protocol, which the title gives."""
    return _PROTOCOL_KIND.sub("", column)


def markdown(grids: Sequence[Grid], layout: Layout, remarks: Sequence[str]) -> str:
    """A Markdown page: the title and the remarks, then each grid with its notes."""
    blocks = [f"# {_escape_markdown(layout.title)}"]
    blocks += [_escape_markdown(remark) for remark in remarks]
    for grid in grids:
        blocks.append(f"## {_escape_markdown(grid.title)}")
        blocks.append(_markdown_table(text_rows(grid, layout)))
        if grid.notes:
            blocks.append("\n".join(f"- {_escape_markdown(note)}" for note in grid.notes))
    return "\n\n".join(blocks) + "\n"


def _markdown_table(lines: list[list[str]]) -> str:
    header, *body = lines
    # Names stand on the left, and numbers on the right.
    alignments = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join(_markdown_row(cells) for cells in [header, alignments, *body])


def _markdown_row(cells: list[str]) -> str:
    return "| " + " | ".join(_escape_markdown(cell) for cell in cells) + " |"


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\1", text).replace("\n", " ")


def latex(grids: Sequence[Grid], layout: Layout, remarks: Sequence[str]) -> str:
    """LaTeX source with one `table` for each grid, shrunk to the line's width if need be."""
    source_lines = ["% Needs the packages adjustbox and booktabs."]
    for grid in grids:
        table_caption = " ".join([f"{layout.title} ({grid.title}).", *remarks])
        source_lines += _latex_table(text_rows(grid, layout), table_caption)
    return "\n".join(source_lines) + "\n"


def _latex_table(lines: list[list[str]], table_caption: str) -> list[str]:
    header, *body = lines
    alignments = "l" + "r" * (len(header) - 1)
    return [
        r"\begin{table}",
        r"\centering",
        r"\caption{" + table_caption.translate(_LATEX_ESCAPES) + "}",
        r"\begin{adjustbox}{max width=\linewidth}",
        r"\begin{tabular}{" + alignments + "}",
        r"\toprule",
        _latex_row(header),
        r"\midrule",
        *(_latex_row(cells) for cells in body),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{adjustbox}",
        r"\end{table}",
    ]


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cell.translate(_LATEX_ESCAPES) for cell in cells) + r" \\"
