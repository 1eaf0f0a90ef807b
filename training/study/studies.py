"""`plan_study` and `run_study`: a recipe, from its trainings to its tables."""

import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import pyarrow as pa

from ...core.errors import AvshardsError
from ...core.lock import writer_lock
from ...core.settings import Given, changed_values
from ...core.storage import Location, Place
from ...core.torch_addons import check_addon
from ...manifests.store import CACHE_FILE
from ...pipeline.cluster.connection import cluster_address
from ..loader.settings import ClipSettings
from ..settings import ComputeSettings, TrainSettings
from .planning import StudyPlan, plan_trials
from .recipe import Layout, Recipe, load_recipe
from .results import collect
from .running import Outcome, run_here, run_on_cluster
from .saving import refuse_to_lose_results, save_tables
from .score_grid import Grid
from .settings import StudySettings
from .tables import caption
from .trials import Trial

T = TypeVar("T")


@dataclass(frozen=True)
class Study:
    """The work that a recipe asks for, of which any part may be done already."""

    recipe: Recipe
    folder: Location  # of its tables and figure; the runs lie beside it, for all recipes to share
    trials: list[Trial]
    remarks: list[str]  # what a reader of the tables must know


class Failure(NamedTuple):
    """A trial that could not be finished, and why."""

    trial: Trial
    error: str


@dataclass(frozen=True)
class StudyResult:
    """The figures of a study's finished trials, and the trials that failed."""

    table: pa.Table  # as in results.parquet
    grids: list[Grid]  # one for each pair of a training cache and a test cache
    failures: list[Failure]


def plan_study(
    recipe: str | os.PathLike[str],
    caches: Place | Sequence[Place],
    out: Place,
    *,
    study: StudySettings | None = None,
    settings: TrainSettings | Given[TrainSettings] | None = None,
    clips: ClipSettings | Given[ClipSettings] | None = None,
) -> Study:
    """List the trainings and evaluations that a recipe asks of some caches. Nothing is written.

    Args:
        recipe: The name of a shipped recipe, or a TOML file.
        caches: One cache or several, each with a split.
        out: The folder for runs and tables, local or `s3://`. Recipes share the trainings in it.
        study: The number of seeds.
        settings: The training settings, for whatever a variant leaves open.
        clips: The clip settings, likewise.

    Returns:
        The study, for `run_study` to carry out.

    Raises:
        AvshardsError: The recipe holds a mistake, or does not suit the caches or the settings; or `out` is a cache.
    """
    loaded_recipe = load_recipe(recipe)
    out_folder = Location.of(out)
    seeds = (study or StudySettings()).seeds
    if (out_folder / CACHE_FILE).exists():
        raise AvshardsError(f"{out_folder} is a cache; give --out a folder of its own.")
    plan = plan_trials(
        loaded_recipe,
        Location.all_of(caches),
        out_folder,
        settings=_as_given(settings or TrainSettings()),
        clips=_as_given(clips or ClipSettings()),
        seeds=seeds,
    )
    remarks = _remarks(plan, loaded_recipe.layout, seeds)
    return Study(loaded_recipe, out_folder / loaded_recipe.name, plan.trials, remarks)


def _as_given(settings: T | Given[T]) -> Given[T]:
    """The settings that a caller names. A settings object leaves to the recipe whatever it has at the default."""
    if isinstance(settings, Given):
        return settings
    return Given(type(settings), changed_values(settings))


def _remarks(plan: StudyPlan, layout: Layout, seeds: int) -> list[str]:
    remarks = [caption(layout, seeds)]
    for cache in dict.fromkeys(trial.cache for trial in plan.trials):
        remarks.append(f"{cache.name} has {cache.videos:,} videos, split by the policy {cache.policy}.")
    if any(_forgoes_bystander_videos(trial) for trial in plan.trials):
        remarks.append("No training uses videos with bystanders: the study began before all its caches told them.")
    changes = [f"{name} = {value}" for name, value in plan.baseline.changes.items()]
    if changes:
        remarks.append(f"Changed from the default settings, which are the paper's: {', '.join(changes)}.")
    return remarks


def _forgoes_bystander_videos(trial: Trial) -> bool:
    return trial.cache.has_bystander_videos and not (trial.admits_bystanders or trial.clips.keep_several_faces)


def run_study(
    study: Study,
    *,
    compute: ComputeSettings | None = None,
    on_trial: Callable[[Trial, str | None], object] = lambda trial, error: None,
    progress: bool = False,
) -> StudyResult:
    """Carry out the unfinished trials, then write the tables and the figure for all that are finished.

    Args:
        study: What `plan_study` returned.
        compute: The devices of one training. With an address, the trials run side by side on that Ray cluster.
        on_trial: Called with each trial as it ends, and with the reason if it failed.
        progress: Show the progress of the trainings that run on this machine.

    Returns:
        The figures, and the trials that failed. A failed trial does not stop the others.

    Raises:
        AvshardsError: No trial has finished, another process is running the study, or writing the tables would
            overwrite results that exist nowhere else.
    """
    from .figures import save_figure  # it imports Matplotlib, which planning a study does without

    check_addon("torchaudio")  # a trial may first need it after hours of training, to score another cache
    compute = compute or ComputeSettings()
    layout = study.recipe.layout
    with writer_lock(study.folder) as lease:
        refuse_to_lose_results(study.folder, coming_runs={trial.run.name for trial in study.trials})
        failures = []
        with closing(_run_unfinished(study.trials, compute, lock_file=lease.file, progress=progress)) as outcomes:
            for outcome in outcomes:
                if outcome.error:
                    failures.append(Failure(outcome.trial, outcome.error))
                on_trial(outcome.trial, outcome.error)

        table, grids = collect(study.recipe, study.trials)
        if not len(table):
            raise AvshardsError(f"No training finished: {failures[0].error}")
        refuse_to_lose_results(study.folder)  # a run that counted as coming may have failed
        save_tables(study.folder, table, grids, layout, study.remarks)
        save_figure(study.folder, layout, study.trials, grids)
    return StudyResult(table, grids, failures)


def _run_unfinished(
    trials: list[Trial], compute: ComputeSettings, *, lock_file: Location, progress: bool
) -> Generator[Outcome]:
    unfinished = [trial for trial in trials if not trial.finished]
    if not unfinished:
        return  # without joining a cluster
    if cluster_address(compute.address):
        yield from run_on_cluster(unfinished, compute, fresh_file=lock_file)
    else:
        yield from run_here(unfinished, compute, progress=progress)
