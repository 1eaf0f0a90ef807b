"""`avshards predict`: scores for videos that are in no cache."""

import json
import sys
from typing import Annotated

import typer

from ..core.errors import AvshardsError
from ..core.settings import Given
from ..training.evaluation.rows import PredictionRow
from ..training.evaluation.settings import PredictSettings, check_given_clips
from .exit_status import ExitStatus
from .options import with_settings
from .terminal import print_table


@with_settings
def predict(
    run: Annotated[str, typer.Argument(help="The run's folder.")],
    videos: Annotated[list[str], typer.Argument(metavar="VIDEO...", help="Video files, or folders of them.")],
    *,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Also save the scores, as .csv or .parquet.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    given: Given[PredictSettings],
) -> None:
    """Score raw videos: the probability that each is fake."""
    check_given_clips(given)
    if out is not None and not out.lower().endswith((".csv", ".parquet")):
        raise AvshardsError(f"--out is {out!r}; its name must end in .csv or .parquet.")
    import pyarrow.parquet as pq

    from ..core.storage import Location
    from ..core.tables import save_csv
    from ..training.evaluation import prediction

    table = prediction.predict(run, videos, settings=given.settings, progress=True)
    rows: list[PredictionRow] = table.to_pylist()
    if as_json:
        print(json.dumps(rows, indent=2))
    else:
        print_table(["video", "score", "trimmed", "faces", "decision"], map(_cells, rows))
    if out and out.lower().endswith(".csv"):
        save_csv(out, table)
    elif out:
        with Location.of(out).create() as stream:
            pq.write_table(table, stream)
    failed = table["score"].null_count
    if failed:
        print(f"{failed} of {len(table)} videos could not be scored.", file=sys.stderr)
        raise typer.Exit(ExitStatus.FINDINGS)


def _cells(row: PredictionRow) -> list[str | int | None]:
    """One video's line of the table. For a video without a score, the cause stands in place of the decision."""
    if row["score"] is None:
        return [row["path"], None, None, None, f"{row['status']}: {row['error']}"]
    decision = "fake" if row["predicted_fake"] else "real"
    return [row["path"], f"{row['score']:.4f}", f"{row['score_trimmed']:.4f}", row["num_tracks"], decision]
