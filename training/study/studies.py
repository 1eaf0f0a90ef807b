"""`plan_study` and `run_study`: a recipe's grid, from its trainings to its tables."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from ...core.errors import AvshardsError
from ...core.lock import writer_lock
from ...core.settings import Given, changed_values
from ...core.storage import Location, Place
from ...core.torch_addons import check_addon
from ...manifests.store import CACHE_FILE
from ...pipeline.cluster.connection import cluster_address
from ..loader.settings import ClipSettings
from ..settings import ComputeSettings, TrainSettings
from .grid import Trial, plan_trials
from .keeping import RESULTS_FILE, refuse_to_lose_results
from .recipe import Recipe, load_recipe
from .results import Grid, collect
from .running import run_here, run_on_cluster
from .settings import StudySettings
from .tables import caption, latex, markdown

T = TypeVar("T")


@dataclass(frozen=True)
class Study:
    recipe: Recipe
    folder: Location  # of its tables and figure; the runs lie beside it, for all recipes to share
    trials: list[Trial]
    remarks: list[str]  # what a reader of the tables must know


@dataclass(frozen=True)
class StudyResult:
    table: pa.Table  # as in results.parquet
    grids: list[Grid]
    failures: list[tuple[Trial, str]]


def plan_study(
    recipe: str | os.PathLike[str],
    caches: Place | Sequence[Place],
    out: Place,
    *,
    study: StudySettings | None = None,
    settings: TrainSettings | Given[TrainSettings] | None = None,
    clips: ClipSettings | Given[ClipSettings] | None = None,
) -> Study:
    """List what `recipe`, a shipped one or a TOML file, asks of the caches. Nothing is written."""
    loaded = load_recipe(recipe)
    location = Location.of(out)
    seeds = (study or StudySettings()).seeds
    if (location / CACHE_FILE).exists():
        raise AvshardsError(f"{location} is a cache; give --out a folder of its own.")
    trials, baseline = plan_trials(
        loaded,
        Location.all_of(caches),
        location,
        settings=_named(settings or TrainSettings()),
        clips=_named(clips or ClipSettings()),
        seeds=seeds,
    )
    remarks = [caption(loaded.layout, seeds)]
    for cache in dict.fromkeys(trial.cache for trial in trials):
        remarks.append(f"{cache.name} has {cache.videos:,} videos, split by the policy {cache.policy}.")
    if changed := baseline.changes:
        listed = ", ".join(f"{name} = {value}" for name, value in changed.items())
        remarks.append(f"Changed from the default settings, which are the paper's: {listed}.")
    return Study(loaded, location / loaded.name, trials, remarks)


def _named(asked: T | Given[T]) -> Given[T]:
    """A settings object leaves to the recipe whatever it has at the default."""
    return asked if isinstance(asked, Given) else Given(type(asked), changed_values(asked))


def run_study(
    study: Study,
    *,
    compute: ComputeSettings | None = None,
    on_trial: Callable[[Trial, str | None], object] = lambda trial, error: None,
    progress: bool = False,
) -> StudyResult:
    """Carry out the unfinished trials, then write the tables and the figure for all that are finished.

    `on_trial` is told of each trial as it ends, with the reason if it failed.
    """
    from .figures import save_figure

    check_addon("torchaudio")  # a trial may first need it after hours of training, to score another cache
    compute, layout, failures = compute or ComputeSettings(), study.recipe.layout, []
    with writer_lock(study.folder) as lease:
        refuse_to_lose_results(study.folder, coming_runs={trial.run.name for trial in study.trials})
        if unfinished := [trial for trial in study.trials if not trial.finished]:
            outcomes = (
                run_on_cluster(unfinished, compute, witness=lease.file)
                if cluster_address(compute.address)
                else run_here(unfinished, compute, progress=progress)
            )
            with closing(outcomes):
                for trial, error in outcomes:
                    failures += [(trial, error)] if error else []
                    on_trial(trial, error)
        table, grids = collect(study.recipe, study.trials)
        if not len(table):
            raise AvshardsError(f"No training finished: {failures[0][1]}")
        refuse_to_lose_results(study.folder)  # a training may have failed
        with (study.folder / RESULTS_FILE).create() as stream:
            pq.write_table(table, stream)
        (study.folder / "table.md").write_bytes(markdown(grids, layout, study.remarks).encode())
        (study.folder / "table.tex").write_bytes(latex(grids, layout, study.remarks).encode())
        save_figure(study.folder, layout, study.trials, grids)
    return StudyResult(table, grids, failures)
