"""Running one function on every rank of a Ray cluster, with Ray Train."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ...core.errors import AvshardsError
from ...core.memory import claim_process
from ..ranks import Rank, describe_rank
from ..settings import DeviceSettings, loader_workers_on_ray

# Ray's messages can hold whole tracebacks, and ours is one line.
_MOST_CAUSE_CHARACTERS = 500


@dataclass(frozen=True, kw_only=True)
class _Reservation:
    """What the ranks take of the cluster."""

    num_ranks: int
    on_gpus: bool
    cores_per_rank: int


def run_on_ray(function: Callable[[Rank], None], settings: DeviceSettings, *, address: str, storage: str) -> None:
    """Call `function` on every rank, and wait for them all.

    Args:
        function: The work of one rank.
        settings: How many ranks, and on which devices.
        address: The cluster's, as HOST:PORT or `auto`.
        storage: A folder that every node can reach, for Ray Train's own records.

    Raises:
        AvshardsError: The cluster is too small, a rank met bad input, or a rank was lost.
    """
    from ...pipeline.cluster.connection import ray_session

    with ray_session(address):
        import ray.train
        from ray.train.torch import TorchTrainer

        reservation = _reserve(settings, ray.cluster_resources())

        def run_rank() -> None:
            claim_process()
            rank = describe_rank(settings, ray.train.torch.get_device(), cores=reservation.cores_per_rank)
            try:
                function(rank)
            except (AvshardsError, OSError) as error:
                raise AvshardsError(str(error)) from None

        scaling = ray.train.ScalingConfig(
            num_workers=reservation.num_ranks,
            use_gpu=reservation.on_gpus,
            resources_per_worker={"CPU": reservation.cores_per_rank, "GPU": 1 if reservation.on_gpus else 0},
        )
        trainer = TorchTrainer(run_rank, scaling_config=scaling, run_config=ray.train.RunConfig(storage_path=storage))
        try:
            trainer.fit()
        except ray.train.TrainingFailedError as error:  # also a lost controller or a preempted node
            raise _explain_failure(error) from error


def _reserve(settings: DeviceSettings, resources: Mapping[str, float]) -> _Reservation:
    """Size the ranks for a cluster that has `resources` in all."""
    num_ranks = settings.asked_ranks or 1
    on_gpus = _uses_gpus(settings, resources)
    kind = "GPU" if on_gpus else "CPU"
    available = resources.get(kind, 0)
    if available < num_ranks:
        raise AvshardsError(f"The Ray cluster has {available:.0f} {kind}s, too few for {num_ranks} ranks.")

    wanted_cores = 1 + loader_workers_on_ray(settings, on_gpus=on_gpus)
    available_cores = int(resources.get("CPU", 0)) // num_ranks
    cores_per_rank = max(1, min(wanted_cores, available_cores))
    return _Reservation(num_ranks=num_ranks, on_gpus=on_gpus, cores_per_rank=cores_per_rank)


def _uses_gpus(settings: DeviceSettings, resources: Mapping[str, float]) -> bool:
    if settings.gpus is not None:
        return settings.gpus > 0
    return "GPU" in resources and not settings.cpu_ranks


def _explain_failure(error: Exception) -> AvshardsError:
    """A rank's own complaint if there is one, since the other ranks then fail for lack of it."""
    import ray.train

    rank_errors = []
    if isinstance(error, ray.train.WorkerGroupError):
        rank_errors = list(error.worker_failures.values())
    for rank_error in rank_errors:
        if isinstance(rank_error, AvshardsError):
            return rank_error
    cause = rank_errors[0] if rank_errors else error
    one_line = " ".join(str(cause).split())[:_MOST_CAUSE_CHARACTERS]
    return AvshardsError(f"A rank ended early: {one_line} Run the same command again to go on.")
