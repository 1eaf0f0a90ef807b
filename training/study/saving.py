"""Writing a study's tables and figure. They are rewritten each time, but never at the cost of results."""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from ...core.errors import AvshardsError
from ...core.storage import Location
from ...core.text import counted
from ..evaluation.files import EVALUATIONS_FOLDER, METRICS_FILE
from .recipe import Layout
from .score_grid import Grid
from .tables import latex, markdown
from .trials import RUNS_FOLDER

_RESULTS_FILE = "results.parquet"
_MARKDOWN_FILE = "table.md"
_LATEX_FILE = "table.tex"
_FILES = (_RESULTS_FILE, _MARKDOWN_FILE, _LATEX_FILE, "figure.png", "figure.pdf")
# They tell a study's results from a user's own table of that name.
_OWN_COLUMNS = ["run", "trained_on", "tested_on"]


def save_tables(
    folder: Location, results: pa.Table, grids: Sequence[Grid], layout: Layout, remarks: Sequence[str]
) -> None:
    """Write the long table, then the grids as Markdown and LaTeX.

    The long table comes first, because it is what marks the other files as a study's own.
    """
    with (folder / _RESULTS_FILE).create() as stream:
        pq.write_table(results, stream)
    (folder / _MARKDOWN_FILE).write_bytes(markdown(grids, layout, remarks).encode())
    (folder / _LATEX_FILE).write_bytes(latex(grids, layout, remarks).encode())


def refuse_to_lose_results(folder: Location, *, coming_runs: Collection[str] = ()) -> None:
    """Raise unless the tables and figures in `folder` are a study's own, and could be made again from its runs.

    Args:
        folder: A recipe's folder, beside `runs/`.
        coming_runs: The names of runs that are yet to be trained, and so count as there.
    """
    existing = [name for name in _FILES if (folder / name).exists()]
    if not existing:
        return
    run_names = _runs_in_results(folder)
    if run_names is None:
        raise AvshardsError(
            f"{folder / existing[0]} is not part of a whole study; move it, or give --out another folder."
        )
    runs_folder = folder.parent / RUNS_FOLDER
    gone = sorted(name for name in run_names if name not in coming_runs and not _is_evaluated(runs_folder / name))
    if gone:
        raise AvshardsError(
            f"{folder} holds the only results of {counted(len(gone), 'run')}, such as {gone[0]}. "
            f"Put the runs back in {runs_folder}, or move or delete that folder; then run the study again."
        )


def _runs_in_results(folder: Location) -> set[str] | None:
    """The names of the runs in a study's long table, or None where `folder` has no such table."""
    try:
        with (folder / _RESULTS_FILE).open() as file:
            results = pq.read_table(file, columns=_OWN_COLUMNS)
    except (FileNotFoundError, pa.ArrowInvalid):
        return None
    return {Location(run).name for run in results["run"].unique().to_pylist()}


def _is_evaluated(run: Location) -> bool:
    files = (run / EVALUATIONS_FOLDER).list(recursive=True)
    return any(file.base_name == METRICS_FILE for file in files)
