"""The files of a saved evaluation, and how they are told from a user's own."""

import pyarrow as pa
import pyarrow.parquet as pq

from ...core.errors import AvshardsError
from ...core.storage import Location

# Within a run, the folder that holds a folder for each evaluation.
EVALUATIONS_FOLDER = "evaluations"

SCORES_FILE = "scores.parquet"
CURVE_FILE = "weighted_precision.parquet"
CURVE_PLOT_FILE = "weighted_precision.png"
PERTURBATIONS_PLOT_FILE = "perturbations.png"
METRICS_FILE = "metrics.json"
# In the order of writing. The scores mark the folder as an evaluation's, and the metrics mark it as finished.
FILES = (SCORES_FILE, CURVE_FILE, CURVE_PLOT_FILE, PERTURBATIONS_PLOT_FILE, METRICS_FILE)

# They tell an evaluation's scores from a user's own table of that name.
_OWN_COLUMNS = {"score", "predicted_fake", "manipulation", "num_tracks"}


def refuse_foreign_files(folder: Location) -> None:
    """Raise if saving an evaluation in `folder` would overwrite a file that no evaluation wrote."""
    existing = [name for name in FILES if (folder / name).exists()]
    if existing and not _holds_own_scores(folder):
        raise AvshardsError(
            f"{folder / existing[0]} is not part of a whole evaluation; move it, or give another folder."
        )


def _holds_own_scores(folder: Location) -> bool:
    try:
        with (folder / SCORES_FILE).open() as file:
            columns = pq.read_schema(file).names
    except (FileNotFoundError, pa.ArrowInvalid):
        return False
    return _OWN_COLUMNS.issubset(columns)
