"""Carrying out trials: one after another here, or side by side on a Ray cluster."""

from collections.abc import Generator, Sequence
from dataclasses import replace

from ...core.errors import AvshardsError
from ...core.storage import Location
from ..settings import ComputeSettings
from .grid import Trial

# A rank on a GPU takes a core for itself and these for its loader, unless `workers` says otherwise.
_GPU_LOADER_WORKERS = 3

# A trial, and why it failed if it did.
Outcome = tuple[Trial, str | None]


def run_here(trials: Sequence[Trial], compute: ComputeSettings, *, progress: bool) -> Generator[Outcome]:
    for trial in trials:
        yield trial, _attempt(trial, compute, progress=progress)


def run_on_cluster(trials: Sequence[Trial], compute: ComputeSettings, *, witness: Location) -> Generator[Outcome]:
    """Each trial is a task with all its ranks on one node. `witness` is a file that the driver has just written."""
    from ...pipeline.cluster.connection import ray_session

    with ray_session(compute.address):
        import ray

        from ...pipeline.job.nodes import describe

        compute, cores = _share_of_a_node(compute, [node["Resources"] for node in ray.nodes() if node["Alive"]])
        task = ray.remote(num_cpus=cores, num_gpus=compute.gpus or 0)(_attempt_on_node)
        # A run has one writer, so trials that share one go to the same task.
        by_run: dict[Location, list[Trial]] = {}
        for trial in trials:
            by_run.setdefault(trial.run, []).append(trial)
        waiting = {task.remote(group, compute, witness): group for group in by_run.values()}
        try:
            while waiting:
                (done,), _ = ray.wait(list(waiting))
                group = waiting.pop(done)
                try:
                    errors = ray.get(done)
                except ray.exceptions.RayError as error:
                    errors = [describe(error)] * len(group)
                yield from zip(group, errors, strict=True)
        finally:
            for reference in waiting:
                ray.cancel(reference)


def _share_of_a_node(compute: ComputeSettings, nodes: list[dict[str, float]]) -> tuple[ComputeSettings, int]:
    """The settings of one trial, and the cores that it reserves."""
    gpus = int(not compute.cpu_ranks and any("GPU" in node for node in nodes)) if compute.gpus is None else compute.gpus
    ranks = gpus or compute.cpu_ranks or 1
    cores = int(max((node.get("CPU", 0) for node in nodes if node.get("GPU", 0) >= gpus), default=0))
    if cores < ranks:
        needed = f"{ranks} {'GPUs' if gpus else 'cores'}"
        raise AvshardsError(f"No node of the Ray cluster has the {needed} that one training needs.")
    workers = compute.workers if compute.workers is not None else _GPU_LOADER_WORKERS if gpus else 0
    return replace(compute, address=None, gpus=gpus, workers=workers), min(cores, ranks * (1 + workers))


def _attempt_on_node(trials: list[Trial], compute: ComputeSettings, witness: Location) -> list[str | None]:
    if not witness.exists():
        return [f"A node cannot see {witness.parent}; put the study on a shared disk or s3://."] * len(trials)
    return [_attempt(trial, compute, progress=False) for trial in trials]


def _attempt(trial: Trial, compute: ComputeSettings, *, progress: bool) -> str | None:
    """One protocol that cannot be trained does not cost the others their night."""
    from ..evaluation.evaluate_run import evaluate
    from ..fit.trainer import train

    try:
        run = train(
            trial.cache.location,
            trial.run,
            settings=trial.settings,
            clips=trial.clips,
            compute=compute,
            progress=progress,
        )
        for scoring in trial.scorings:
            if not scoring.finished:
                # Embeddings are always kept, so that every recipe can use every evaluation.
                evaluation = evaluate(
                    run, scoring.cache.location, settings=scoring.settings, devices=compute, embeddings=True
                )
                evaluation.save(scoring.folder)
    except (AvshardsError, OSError) as error:
        return str(error)
    return None
