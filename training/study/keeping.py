"""A study's tables are rewritten each time. This keeps that from costing results which exist nowhere else."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.parquet as pq

from ...core.errors import AvshardsError
from ...core.storage import Location
from ...core.text import counted
from .grid import METRICS_FILE, RUNS_FOLDER

RESULTS_FILE = "results.parquet"
_FILES = (RESULTS_FILE, "table.md", "table.tex", "figure.png", "figure.pdf")
# They tell a study's results from a user's own table of that name.
_OWN_COLUMNS = ["run", "trained_on", "tested_on"]


def refuse_to_lose_results(folder: Location, *, coming_runs: Collection[str] = ()) -> None:
    """Raise unless the tables and figures in `folder` are a study's own, and could be made again from its runs.

    Args:
        folder: A recipe's folder, beside `runs/`.
        coming_runs: The names of runs that are yet to be trained, and so count as there.
    """
    taken = [name for name in _FILES if (folder / name).exists()]
    if not taken:
        return
    tabled = _tabled_runs(folder)
    if tabled is None:
        raise AvshardsError(f"{folder / taken[0]} is not part of a whole study; move it, or give --out another folder.")
    runs = folder.parent / RUNS_FOLDER
    gone = sorted(name for name in tabled if name not in coming_runs and not _is_evaluated(runs / name))
    if gone:
        raise AvshardsError(
            f"{folder} holds the only results of {counted(len(gone), 'run')}, such as {gone[0]}. "
            f"Put the runs back in {runs}, or move or delete that folder; then run the study again."
        )


def _tabled_runs(folder: Location) -> set[str] | None:
    """The names of the runs in a study's results, which are written first; None where there are no such results."""
    try:
        with (folder / RESULTS_FILE).open() as file:
            results = pq.read_table(file, columns=_OWN_COLUMNS)
    except (FileNotFoundError, pa.ArrowInvalid):
        return None
    return {Location(run).name for run in results["run"].unique().to_pylist()}


def _is_evaluated(run: Location) -> bool:
    return any(entry.base_name == METRICS_FILE for entry in (run / "evaluations").list(recursive=True))
