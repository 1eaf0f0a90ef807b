"""`avshards study`: many trainings, and the table of their scores."""

from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import AvshardsError
from ..core.settings import Given
from ..training.loader.settings import ClipSettings
from ..training.settings import ComputeSettings, TrainSettings
from ..training.study.settings import StudySettings
from .options import with_settings
from .terminal import print_table

if TYPE_CHECKING:
    from ..training.study.trials import Trial


@with_settings
def study(
    recipe: Annotated[str, typer.Argument(help="table1 to table5; figure5, 6, 8, 9 or 10; or a TOML file.")],
    caches: Annotated[list[str], typer.Argument(metavar="CACHE...", help="Each gets a table of its own.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="Local or s3://. Recipes share the trainings in it.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the trainings, and start none.")] = False,
    *,
    study_settings: StudySettings,
    settings: Given[TrainSettings],
    clips: Given[ClipSettings],
    compute: ComputeSettings,
) -> None:
    """Run one of the SIMBA paper's experiments, or a grid of your own. Running it again skips what is finished.

    With --address the trainings are spread over a Ray cluster, and --gpus counts those of each.
    """
    from ..training.study.studies import plan_study, run_study
    from ..training.study.tables import text_rows

    planned = plan_study(recipe, caches, out, study=study_settings, settings=settings, clips=clips)
    states = [_state(trial) for trial in planned.trials]
    done = sum(trial.finished for trial in planned.trials)
    print(f"{planned.recipe.layout.title}. {done} of {len(states)} trainings are finished and scored.", flush=True)
    if dry_run:
        rows = (
            (trial.cache.name, trial.settings.protocol, trial.variant, trial.settings.seed, state, trial.run.name)
            for trial, state in zip(planned.trials, states, strict=True)
        )
        print_table(["cache", "protocol", "variant", "seed", "state", "run"], rows)
        return

    def announce(trial: "Trial", error: str | None) -> None:
        nonlocal done
        done += 1
        typer.echo(f"[{done}/{len(states)}] {trial}: {'failed' if error else 'done'}", err=True)

    result = run_study(planned, compute=compute, on_trial=announce, progress=True)
    for grid in result.grids:
        header, *lines = text_rows(grid, planned.recipe.layout)
        print()
        print_table([grid.title, *header[1:]], lines)
        for note in grid.notes:
            print(note)
    print("", *planned.remarks, f"Saved the tables and the figure in {planned.folder}", sep="\n")
    if result.failures:
        first_trial_by_cause = {error: trial for trial, error in reversed(result.failures)}
        causes = " ".join(f"{trial}: {error}" for error, trial in first_trial_by_cause.items())
        raise AvshardsError(f"{len(result.failures)} of {len(states)} trainings failed. {causes}")


def _state(trial: "Trial") -> str:
    if trial.finished:
        return "finished"
    return "started" if trial.run.exists() else "new"
