"""Running one function on every rank: in this process, in processes of our own, under torchrun or on Ray Train."""

import atexit
import functools
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import distributed
from tqdm import tqdm

from ..core.errors import AvshardsError
from ..core.memory import claim_process
from ..core.scratch import scratch_folder
from .devices import CPU, has_gpu, usable_gpu
from .settings import DeviceSettings

T = TypeVar("T")
MOST_WORKERS = 8
# How long ranks wait for one that works alone, as when it downloads weights. NCCL's own limit is ten minutes. A rank
# that has died is not waited for, since every launcher then ends the others.
_PATIENCE = timedelta(days=1)


@dataclass(frozen=True)
class Rank:
    number: int
    world_size: int
    device: torch.device
    workers: int  # of its loaders

    @property
    def leads(self) -> bool:
        return self.number == 0

    def sum(self, values: torch.Tensor) -> torch.Tensor:
        """Add `values` over all ranks, in place."""
        if self.world_size > 1:
            distributed.all_reduce(values)
        return values

    def gather(self, value: T) -> list[T]:
        """Every rank's `value`, on every rank, however long some take to get here."""
        values = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value, _patient_group(distributed.group.WORLD))
        return values

    def share_buffers(self, model: torch.nn.Module) -> None:
        """Give every rank the first one's batch-norm statistics, which differ unless they are synced."""
        if self.world_size > 1:
            for buffer in model.buffers():
                distributed.broadcast(buffer, 0)

    @contextmanager
    def minding_memory(self, remedy: str) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise AvshardsError(f"{self.device} is out of memory; {remedy}.") from error

    def on_leader(self, function: Callable[[], T]) -> T:
        """Call `function` on the first rank alone. Every rank gets its result, or its error."""
        self.gather(None)  # NCCL connects a group at its first use, under a time limit that is not the group's own
        return _unwrap(self.gather(_attempt(function) if self.leads else None)[0])


def started_by_launcher() -> bool:
    """Whether this process is one rank already, as under torchrun."""
    return distributed.is_initialized() or {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()


def leads_here() -> bool:
    """False on all but the first of a launcher's ranks, which should print and save nothing."""
    return not distributed.is_initialized() or distributed.get_rank() == 0


def count_ranks(settings: DeviceSettings) -> int:
    """The ranks that `run_on_ranks` would run."""
    if not started_by_launcher():
        if settings.gpus and settings.gpus > (found := torch.cuda.device_count()):
            if has_gpu():
                usable_gpu()  # torch counts none of the GPUs that it was not built for
            raise AvshardsError(f"gpus is {settings.gpus}, but torch finds {found}; on a CPU, use --cpu-ranks N.")
        return settings.asked_ranks or 1
    count = distributed.get_world_size() if distributed.is_initialized() else int(os.environ["WORLD_SIZE"])
    if settings.asked_ranks not in (None, count):
        raise AvshardsError(f"The launcher started {count} ranks, not {settings.asked_ranks}; leave the number to it.")
    return count


def run_on_ranks(function: Callable[[Rank], T], settings: DeviceSettings) -> T:
    """The first rank's result; under a launcher, this rank's."""
    count = count_ranks(settings)
    if started_by_launcher():
        return _run_rank(function, settings)
    if count == 1:
        return function(_describe_rank(settings, _device(settings)))
    with scratch_folder("avshards-ranks-") as scratch:
        context = torch.multiprocessing.spawn(_spawned, (function, settings, scratch), count, join=False)
        try:
            while not context.join(grace_period=2):
                pass
        except (torch.multiprocessing.ProcessRaisedException, torch.multiprocessing.ProcessExitedException) as error:
            # When one rank meets bad input, the others fail too, on its closed connection.
            for outcome in sorted(scratch.glob("*.outcome")):
                _unwrap(pickle.loads(outcome.read_bytes()))
            if isinstance(error, torch.multiprocessing.ProcessExitedException):
                raise AvshardsError(f"A rank ended early: {error}. Run the same command again to go on.") from error
            raise
        finally:
            for process in context.processes:
                process.kill()
                process.join()
        return _unwrap(pickle.loads((scratch / "0.outcome").read_bytes()))


def run_on_ray(function: Callable[[Rank], None], settings: DeviceSettings, *, address: str, storage: str) -> None:
    """`storage` is a folder that every node can reach, for Ray Train's own records."""
    from ..pipeline.cluster.connection import ray_session

    with ray_session(address):
        import ray.train
        from ray.train.torch import TorchTrainer

        resources, count = ray.cluster_resources(), settings.asked_ranks or 1
        on_gpus = bool(settings.gpus) or (settings.gpus is None and not settings.cpu_ranks and "GPU" in resources)
        cores = 1 + (settings.workers if settings.workers is not None else 3 if on_gpus else 0)
        cores = max(1, min(cores, int(resources.get("CPU", 0)) // count))
        kind = "GPU" if on_gpus else "CPU"
        if resources.get(kind, 0) < count:
            raise AvshardsError(f"The Ray cluster has {resources.get(kind, 0):.0f} {kind}s, too few for {count} ranks.")
        scaling = ray.train.ScalingConfig(
            num_workers=count, use_gpu=on_gpus, resources_per_worker={"CPU": cores, "GPU": int(on_gpus)}
        )

        def worker() -> None:
            claim_process()
            rank = _describe_rank(settings, ray.train.torch.get_device(), cores=cores)
            try:
                function(rank)
            except (AvshardsError, OSError) as error:
                raise AvshardsError(str(error)) from None

        trainer = TorchTrainer(worker, scaling_config=scaling, run_config=ray.train.RunConfig(storage_path=storage))
        try:
            trainer.fit()
        except ray.train.TrainingFailedError as error:  # also a lost controller or a preempted node
            failures = list(error.worker_failures.values()) if isinstance(error, ray.train.WorkerGroupError) else []
            cause = " ".join(str(next(iter(failures), error)).split())[:500]
            lost = AvshardsError(f"A rank ended early: {cause} Run the same command again to go on.")
            raise next((failure for failure in failures if isinstance(failure, AvshardsError)), lost) from error


def _spawned(number: int, function: Callable[[Rank], Any], settings: DeviceSettings, scratch: Path) -> None:
    claim_process()
    # Ctrl-C, and on Linux the death of the parent, end a rank at once and without a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which such an end would leak with a warning
    count, loopback = count_ranks(settings), "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(LOCAL_RANK=str(number), LOCAL_WORLD_SIZE=str(count))
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    torch.set_num_threads(max(1, torch.get_num_threads() // count))
    # The ranks meet through a file, so nothing listens for them on the network.
    meeting = {"init_method": f"file://{scratch}/meeting", "rank": number, "world_size": count}
    outcome = _attempt(lambda: _run_rank(function, settings, **meeting))
    (scratch / str(number)).write_bytes(pickle.dumps(outcome if number == 0 or outcome[1] else (None, None)))
    (scratch / str(number)).rename(scratch / f"{number}.outcome")
    if outcome[1]:
        os._exit(1)  # a clean exit would wait for ranks that wait for this one
    _leave_group()


def _run_rank(function: Callable[[Rank], T], settings: DeviceSettings, **meeting: Any) -> T:
    device = _device(settings)
    if not distributed.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
            meeting["device_id"] = device
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", **meeting)
        # A script may train and then evaluate, and a launcher's ranks can meet only once.
        atexit.register(_leave_group)
    try:
        return function(_describe_rank(settings, device))
    except BaseException:
        # Leaving an NCCL group takes every rank, and the others are waiting for this one elsewhere.
        atexit.unregister(_leave_group)
        raise


@functools.cache
def _patient_group(world: distributed.ProcessGroup) -> Any:
    """All the ranks of `world` again, with a longer time limit."""
    return distributed.new_group(timeout=_PATIENCE)


def _leave_group() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def _device(settings: DeviceSettings) -> torch.device:
    if settings.gpus == 0 or settings.cpu_ranks or not (settings.gpus or has_gpu()):
        return CPU
    local = None if distributed.is_initialized() else os.environ.get("LOCAL_RANK")
    found = torch.cuda.device_count()
    # A GPU that torch does not count is one that it cannot use, and `usable_gpu` says why.
    is_uncounted = not found and has_gpu()
    if int(local or 0) >= found and not is_uncounted:
        raise AvshardsError(
            f"Local rank {local or 0} has no GPU, as torch finds {found} on its machine; "
            "start one rank for each GPU, or choose the CPU with --gpus 0."
        )
    return usable_gpu(None if local is None else int(local))


def _describe_rank(settings: DeviceSettings, device: torch.device, *, cores: int | None = None) -> Rank:
    if cores is None:
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        cores = allowed // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    # On a CPU the model needs the cores more than the loader does.
    workers = min(MOST_WORKERS, max(1, cores - 1) if device.type == "cuda" else cores // 4)
    number, count = (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
    return Rank(number, count, device, workers if settings.workers is None else settings.workers)


def _attempt(function: Callable[[], T]) -> tuple[T | None, Exception | None]:
    try:
        return function(), None
    except (AvshardsError, OSError) as error:
        return None, error


def _unwrap(outcome: Any) -> Any:
    result, error = outcome
    if error:
        raise error
    return result
