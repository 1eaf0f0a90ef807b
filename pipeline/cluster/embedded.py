"""Starting Ray on this machine alone, for as long as one job lasts."""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from .endings import interruptions_held
from .privacy import private_environment, private_head, replaced, require_loopback, using_internals, variables

# A worker's peak on full-HD video is 1.1 GB.
WORKER_MEMORY_BYTES = 1_200_000_000
_LEAN = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # These feed the dashboard's pages, which are not served.
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_metrics_collection": "0",
    # Any free port, in place of fixed ones that another Ray on this machine may want.
    "AUTOSCALER_METRIC_PORT": "0",
    "DASHBOARD_METRIC_PORT": "0",
}


@contextmanager
def embedded_ray(workers: int | None) -> Iterator[None]:
    """Run a private Ray with `workers` cores, or as many as fit, and end all its processes afterwards."""
    with variables(**_LEAN), private_environment() as scratch, ExitStack() as stack:
        import ray

        from .processes import kill, listening_hosts, ray_processes, sweeper_of

        # These run last to first, each even if a second Ctrl-C cuts the one before it short.
        stop_looking = stack.enter_context(sweeper_of(scratch))
        # Ray forgets the processes of a start that was interrupted, and they must not outlive their launcher file.
        stack.callback(lambda: kill(ray_processes(scratch)))
        stack.callback(ray.shutdown)

        with interruptions_held():  # a driver that is left half connected crashes when Python exits
            _start(scratch, workers or _default_workers())
        stop_looking()
        # What Ray's native servers bind cannot be asked beforehand.
        for host in listening_hosts(ray_processes(scratch)):
            require_loopback(host)
        yield


def has_stopped() -> bool:
    """Whether the Ray that started here has died. Once Ray notices that, it ends this process without a word."""
    with using_internals():
        node = sys.modules["ray"]._private.worker._global_node
        return bool(node) and any(kind in ("raylet", "gcs_server") for kind, _ in node.dead_processes())


def _start(scratch: Path, workers: int) -> None:
    import ray

    with private_head(scratch), _sheltered_processes(), _output_to(scratch / "output.log"):
        ray.init(
            "local",
            num_cpus=workers,
            # Ray takes some other devices for TPUs, and asks Google's metadata address about any that it finds.
            resources={"TPU": 0},
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.CRITICAL,
            _temp_dir=str(scratch),
        )


class _ShelteredProcess(subprocess.Popen[bytes]):
    """A process of Ray's that SIGTERM does not reach, nor its descendants.

    A scheduler sends it to every process of a job. Ray's hold the finished samples, and must last until the driver has
    had those written.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        # A blocked signal stays blocked in a child, whatever handler that installs.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        try:
            super().__init__(*arguments, **options)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def terminate(self) -> None:
        """How `ray.shutdown` ends it."""
        from .processes import family_of, kill

        if self.poll() is None:
            kill(family_of(self.pid))


@contextmanager
def _sheltered_processes() -> Iterator[None]:
    with ExitStack() as stack:
        with using_internals():
            from ray._private import services

            stack.enter_context(replaced(services, "ConsolePopen", _ShelteredProcess))
        yield


@contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """Send to `log` whatever the processes that start within this block print, for as long as they live."""
    with ExitStack() as stack, log.open("wb") as file:
        for stream in (1, 2):
            saved = os.dup(stream)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, stream)
            os.dup2(file.fileno(), stream)
        yield


def _default_workers() -> int:
    """The cores that this process may use, as far as memory holds a worker for each."""
    with using_internals():  # these two heed a container's limits
        from ray._common.utils import get_system_memory
        from ray._private.utils import get_num_cpus

        cores = int(get_num_cpus(override_docker_cpu_warning=True))
        held_by_memory = get_system_memory() // WORKER_MEMORY_BYTES
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(allowed, cores, held_by_memory))
