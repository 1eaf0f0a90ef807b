"""Carrying out trials: one after another here, or side by side on a Ray cluster."""

from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

from ...core.errors import AvshardsError
from ...core.memory import claim_process
from ...core.storage import Location
from ..settings import ComputeSettings, loader_workers_on_ray
from .trials import Trial

# What Ray says a node has, such as {"CPU": 16, "GPU": 1}.
_Resources = dict[str, float]


@dataclass(frozen=True)
class Outcome:
    """How a trial ended."""

    trial: Trial
    error: str | None  # why it failed, if it did


@dataclass(frozen=True)
class _NodeShare:
    """The part of a node that one trial takes."""

    gpus: int
    cores: int
    loader_workers: int  # for each rank


def run_here(trials: Sequence[Trial], compute: ComputeSettings, *, progress: bool) -> Generator[Outcome]:
    """Carry out the trials on this machine, in order, and yield how each ended."""
    for trial in trials:
        yield _attempt(trial, compute, progress=progress)


def run_on_cluster(trials: Sequence[Trial], compute: ComputeSettings, *, fresh_file: Location) -> Generator[Outcome]:
    """Carry out the trials as Ray tasks, each with all its ranks on one node, and yield how each ended.

    Closing the generator cancels the tasks that are left.

    Args:
        trials: What to train and evaluate.
        compute: The cluster's address, and the devices of one trial.
        fresh_file: A file that this process has just written in the study's folder. A node that cannot see it does
            not share that folder, and would train for nothing.

    Raises:
        AvshardsError: No node is large enough for one trial.
    """
    from ...pipeline.cluster.connection import ray_session

    with ray_session(compute.address):
        import ray

        from ...pipeline.job.nodes import describe

        share = _share_of_a_node(compute, [node["Resources"] for node in ray.nodes() if node["Alive"]])
        compute_on_node = replace(compute, address=None, gpus=share.gpus, workers=share.loader_workers)
        task = ray.remote(num_cpus=share.cores, num_gpus=share.gpus)(_attempt_on_node)
        # A run has one writer, so trials that share one go to the same task.
        trials_by_task = {task.remote(group, compute_on_node, fresh_file): group for group in _grouped_by_run(trials)}
        try:
            while trials_by_task:
                (ended,), _ = ray.wait(list(trials_by_task))
                group = trials_by_task.pop(ended)
                try:
                    errors = ray.get(ended)
                except ray.exceptions.RayError as crash:
                    errors = [describe(crash)] * len(group)
                for trial, error in zip(group, errors, strict=True):
                    yield Outcome(trial, error)
        finally:
            for unfinished in trials_by_task:
                ray.cancel(unfinished)


def _grouped_by_run(trials: Sequence[Trial]) -> list[list[Trial]]:
    by_run: dict[Location, list[Trial]] = defaultdict(list)
    for trial in trials:
        by_run[trial.run].append(trial)
    return list(by_run.values())


def _share_of_a_node(compute: ComputeSettings, nodes: list[_Resources]) -> _NodeShare:
    """What one trial reserves: its GPUs, and a core for each rank and loader worker as far as a node has them."""
    gpus = _gpus_per_trial(compute, nodes)
    ranks = gpus or compute.cpu_ranks or 1
    nodes_with_the_gpus = [node for node in nodes if node.get("GPU", 0) >= gpus]
    most_cores = max((int(node.get("CPU", 0)) for node in nodes_with_the_gpus), default=0)
    if most_cores < ranks:
        devices = "GPUs" if gpus else "cores"
        raise AvshardsError(f"No node of the Ray cluster has the {ranks} {devices} that one training needs.")

    loader_workers = loader_workers_on_ray(compute, on_gpus=gpus > 0)
    wanted_cores = ranks * (1 + loader_workers)
    return _NodeShare(gpus=gpus, cores=min(most_cores, wanted_cores), loader_workers=loader_workers)


def _gpus_per_trial(compute: ComputeSettings, nodes: list[_Resources]) -> int:
    """As many as were asked for. By default one, if the cluster has any."""
    if compute.gpus is not None:
        return compute.gpus
    if compute.cpu_ranks:
        return 0
    return 1 if any("GPU" in node for node in nodes) else 0


def _attempt_on_node(trials: list[Trial], compute: ComputeSettings, fresh_file: Location) -> list[str | None]:
    """The Ray task. It returns each trial's error, or None."""
    claim_process()
    if not fresh_file.exists():
        return [f"A node cannot see {fresh_file.parent}; put the study on a shared disk or s3://."] * len(trials)
    return [_attempt(trial, compute, progress=False).error for trial in trials]


def _attempt(trial: Trial, compute: ComputeSettings, *, progress: bool) -> Outcome:
    """Carry out a trial. A failure is returned and not raised, so that the other trials still run."""
    try:
        _train_and_evaluate(trial, compute, progress=progress)
    except (AvshardsError, OSError) as error:
        return Outcome(trial, str(error))
    return Outcome(trial, None)


def _train_and_evaluate(trial: Trial, compute: ComputeSettings, *, progress: bool) -> None:
    """Do what is left of a trial: `train` resumes an unfinished run, and returns a finished one as it is."""
    # These import torch, which planning a study does without.
    from ..evaluation.evaluate_run import evaluate
    from ..fit.trainer import train

    run = train(
        trial.cache.location,
        trial.run,
        settings=trial.settings,
        clips=trial.clips,
        compute=compute,
        admits_bystanders=trial.admits_bystanders,
        progress=progress,
    )
    for scoring in trial.scorings:
        if scoring.finished:
            continue
        # Embeddings are always kept, so that every recipe can use every evaluation.
        evaluation = evaluate(run, scoring.cache.location, settings=scoring.settings, devices=compute, embeddings=True)
        evaluation.save(scoring.folder)
