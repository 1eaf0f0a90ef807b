"""Running one function on every rank: in this process, in processes of our own, or under a launcher such as torchrun.

A rank is one process with one device, and rank 0 is the leader. The function gets a `Rank`, whose methods also work
where it is the only one, so the same code serves one device and many. Ranks of our own meet through a scratch folder.
They leave their outcomes there too, so that an error on any of them reaches the caller as itself.
"""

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
from typing import Any, Generic, TypeVar, cast

import torch
from torch import distributed
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException
from tqdm import tqdm

from ..core.errors import AvshardsError
from ..core.memory import claim_process
from ..core.scratch import scratch_folder
from ..pipeline.cluster.sizing import allowed_cores
from .devices import choose_device, default_loader_workers, has_gpu, usable_gpu
from .settings import DeviceSettings

T = TypeVar("T")

# How long ranks wait for one that works alone, as when it downloads weights. NCCL's own limit is ten minutes. A rank
# that has died is not waited for, since every launcher then ends the others.
_LONG_TIMEOUT = timedelta(days=1)
# Once a rank has failed, the others have this long to leave their own outcomes before they are ended.
_GRACE_PERIOD_S = 2
_LAUNCHER_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR")


@dataclass(frozen=True)
class Rank:
    """This process's place among the ranks. Every rank must call the methods that involve the others, in one order."""

    number: int
    world_size: int
    device: torch.device
    workers: int  # of its loaders

    @property
    def leads(self) -> bool:
        return self.number == 0

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def sum(self, values: torch.Tensor) -> torch.Tensor:
        """Add `values` over all ranks, in place."""
        if self.world_size > 1:
            distributed.all_reduce(values)
        return values

    def gather(self, value: T) -> list[T]:
        """Give every rank a list of every rank's `value`, however long some take to get here."""
        values = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value, _group_with_long_timeout(distributed.group.WORLD))
        return values

    def share_buffers(self, model: torch.nn.Module) -> None:
        """Give every rank the leader's batch-norm statistics, which differ unless they are synced."""
        if self.world_size > 1:
            for buffer in model.buffers():
                distributed.broadcast(buffer, src=0)

    def on_leader(self, function: Callable[[], T]) -> T:
        """Call `function` on the leader alone. Every rank gets its result, or its error."""
        self.gather(None)  # NCCL connects a group at its first use, under a time limit that is not the group's own
        own_outcome: _Outcome[T] = _attempt(function) if self.leads else _Outcome()
        leaders_outcome, *_ = self.gather(own_outcome)
        return leaders_outcome.result_or_raise()

    @contextmanager
    def minding_memory(self, remedy: str) -> Iterator[None]:
        """Turn the device's running out of memory within the block into one line that ends with `remedy`."""
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise AvshardsError(f"{self.device} is out of memory; {remedy}.") from error


@dataclass(frozen=True)
class _Outcome(Generic[T]):
    """What a call returned or raised, in a form that can go to another process."""

    result: T | None = None
    error: Exception | None = None

    def result_or_raise(self) -> T:
        if self.error:
            raise self.error
        return cast(T, self.result)


def started_by_launcher() -> bool:
    """Whether this process is one rank already, as under torchrun."""
    return distributed.is_initialized() or all(name in os.environ for name in _LAUNCHER_VARIABLES)


def leads_here() -> bool:
    """Whether this process may print and save, which a launcher's ranks leave to their leader."""
    return not distributed.is_initialized() or distributed.get_rank() == 0


def count_ranks(settings: DeviceSettings) -> int:
    """How many ranks `run_on_ranks` would run.

    Raises:
        AvshardsError: `settings` ask for more GPUs than there are, or for another number than a launcher started.
    """
    if not started_by_launcher():
        if settings.gpus:
            _refuse_missing_gpus(settings.gpus)
        return settings.asked_ranks or 1
    count = distributed.get_world_size() if distributed.is_initialized() else int(os.environ["WORLD_SIZE"])
    if settings.asked_ranks not in (None, count):
        raise AvshardsError(f"The launcher started {count} ranks, not {settings.asked_ranks}; leave the number to it.")
    return count


def run_on_ranks(function: Callable[[Rank], T], settings: DeviceSettings) -> T:
    """Call `function` on every rank.

    Args:
        function: The work of one rank. For several ranks of our own, it and its result must be picklable.
        settings: How many ranks, and on which devices. Under a launcher, this process is one of them.

    Returns:
        The leader's result; under a launcher, this rank's.

    Raises:
        AvshardsError: The devices cannot be had, a rank met bad input, or a rank was killed.
    """
    num_ranks = count_ranks(settings)
    if started_by_launcher():
        return _run_in_group(function, settings)
    if num_ranks == 1:
        return function(describe_rank(settings, choose_device(settings, _local_rank())))
    return _spawn_ranks(function, settings, num_ranks)


def describe_rank(settings: DeviceSettings, device: torch.device, *, cores: int | None = None) -> Rank:
    """This process as a rank on `device`. `cores` are its own, by default an equal share of the machine's."""
    workers = settings.workers
    if workers is None:
        workers = default_loader_workers(device, cores or _share_of_cores())
    if not distributed.is_initialized():
        return Rank(number=0, world_size=1, device=device, workers=workers)
    return Rank(number=distributed.get_rank(), world_size=distributed.get_world_size(), device=device, workers=workers)


def _refuse_missing_gpus(num_asked: int) -> None:
    num_found = torch.cuda.device_count()
    if num_asked <= num_found:
        return
    if has_gpu():
        usable_gpu()  # torch counts none of the GPUs that it was not built for, and this says so
    raise AvshardsError(f"gpus is {num_asked}, but torch finds {num_found}; on a CPU, use --cpu-ranks N.")


def _spawn_ranks(function: Callable[[Rank], T], settings: DeviceSettings, num_ranks: int) -> T:
    with scratch_folder("avshards-ranks-") as scratch:
        spawned = torch.multiprocessing.spawn(_spawned_main, (function, settings, scratch), num_ranks, join=False)
        try:
            while not spawned.join(grace_period=_GRACE_PERIOD_S):
                pass
        except (ProcessRaisedException, ProcessExitedException) as error:
            # When one rank meets bad input, the others fail too, on its closed connection. Its error is the cause.
            for file in sorted(scratch.glob("*.outcome")):
                _read_outcome(file).result_or_raise()
            if isinstance(error, ProcessExitedException):
                raise AvshardsError(f"A rank ended early: {error}. Run the same command again to go on.") from error
            raise
        finally:
            for process in spawned.processes:
                process.kill()
                process.join()
        return _read_outcome(scratch / "0.outcome").result_or_raise()


def _spawned_main(number: int, function: Callable[[Rank], Any], settings: DeviceSettings, scratch: Path) -> None:
    """The whole life of a rank of our own."""
    num_ranks = count_ranks(settings)
    _set_up_spawned_process(number, num_ranks)
    # The ranks meet through a file, so nothing listens for them on the network.
    rendezvous = {"init_method": f"file://{scratch}/meeting", "rank": number, "world_size": num_ranks}
    outcome = _attempt(lambda: _run_in_group(function, settings, **rendezvous))
    if number != 0:
        outcome = _Outcome(error=outcome.error)  # only the leader's result is read
    _write_outcome(scratch / f"{number}.outcome", outcome)
    if outcome.error:
        os._exit(1)  # a clean exit would wait for ranks that wait for this one
    _leave_group()
    # The work is done and saved. While Python shuts down, a thread of torch's can abort the process, which would be
    # reported as a failed rank.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def _set_up_spawned_process(number: int, num_ranks: int) -> None:
    claim_process()
    # Ctrl-C, and on Linux the death of the parent, end a rank at once and without a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which such an end would leak with a warning
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(LOCAL_RANK=str(number), LOCAL_WORLD_SIZE=str(num_ranks))
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    torch.set_num_threads(max(1, torch.get_num_threads() // num_ranks))


def _run_in_group(function: Callable[[Rank], T], settings: DeviceSettings, **rendezvous: Any) -> T:
    """Call `function` as a rank of the process group. Without `rendezvous`, a launcher's variables locate the group."""
    device = choose_device(settings, _local_rank())
    if not distributed.is_initialized():
        _join_group(device, rendezvous)
    try:
        return function(describe_rank(settings, device))
    except BaseException:
        # Leaving an NCCL group takes every rank, and the others are waiting for this one elsewhere.
        atexit.unregister(_leave_group)
        raise


def _join_group(device: torch.device, rendezvous: dict[str, Any]) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device)
        distributed.init_process_group("nccl", device_id=device, **rendezvous)
    else:
        distributed.init_process_group("gloo", **rendezvous)
    # The group is kept until exit: a script may train and then evaluate, and a launcher's ranks can meet only once.
    atexit.register(_leave_group)


def _leave_group() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


@functools.cache
def _group_with_long_timeout(world: distributed.ProcessGroup) -> Any:
    """All the ranks again. `world` is the cache's key, so that a new process group gets a new one."""
    return distributed.new_group(timeout=_LONG_TIMEOUT)


def _local_rank() -> int | None:
    """This rank's number on its machine. It is None once there is a group, whose maker has chosen the current GPU."""
    if distributed.is_initialized() or "LOCAL_RANK" not in os.environ:
        return None
    return int(os.environ["LOCAL_RANK"])


def _share_of_cores() -> int:
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return allowed_cores() // ranks_here


def _attempt(function: Callable[[], T]) -> _Outcome[T]:
    """Catch the errors that are meant for the user. Any other is a fault of the code, and keeps its traceback."""
    try:
        return _Outcome(result=function())
    except (AvshardsError, OSError) as error:
        return _Outcome(error=error)


def _write_outcome(file: Path, outcome: _Outcome[Any]) -> None:
    # Under another name first, since the rank may be killed while it writes.
    partial = file.with_suffix(".partial")
    partial.write_bytes(pickle.dumps(outcome))
    partial.rename(file)


def _read_outcome(file: Path) -> _Outcome[Any]:
    return pickle.loads(file.read_bytes())
