"""`avshards train`: SIMBA, from one cache or several."""

from typing import Annotated

import typer

from ..core.settings import Given
from ..training.loader.settings import ClipSettings
from ..training.settings import ComputeSettings, TrainSettings
from .options import with_settings


@with_settings
def train(
    caches: Annotated[list[str], typer.Argument(metavar="CACHE...", help="One cache, or several to mix.")],
    out: Annotated[str, typer.Option(metavar="RUN", help="The run's folder, local or s3://.")],
    *,
    settings: Given[TrainSettings],
    clips: Given[ClipSettings],
    compute: ComputeSettings,
) -> None:
    """Train SIMBA, by default with the paper's recipe. Running it again resumes, with the run's own settings."""
    from ..core.text import listed
    from ..training.fit import trainer
    from ..training.ranks import leads_here

    try:
        run = trainer.train(caches, out, settings=settings, clips=clips, compute=compute, progress=True)
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command goes on from the last checkpoint.", err=True)
        raise
    if not leads_here():
        return
    record = run.record
    left_out = f" (left out: {listed(record.left_out)})" if record.left_out else ""
    print(f"Trained on {record.train.videos} videos{left_out} and validated on {record.val.videos}.")
    if any(cache.split_policy == "paper" for cache in record.caches):
        print("The paper policy lets donors cross the splits; `avshards evaluate` counts the leak.")
    print(
        f"{run.location} keeps epoch {run.best.number} of {len(run.history)}, with a validation loss of "
        f"{run.best.val_loss:.4f}. Waiting for data took {run.data_wait_share:.1%} of the time."
    )
