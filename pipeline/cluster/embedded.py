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

from ...core.overrides import environment_variables, replaced_attribute
from .endings import interruptions_held
from .privacy import private_environment, private_head, require_loopback, using_internals
from .sizing import default_workers

# These keep Ray's processes from using more of the machine than a build needs.
_LEAN_VARIABLES = {
    # There is a worker for each core, so each has one thread.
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
# Ray cannot go on without its scheduler or its store of the cluster's state.
_VITAL_PROCESSES = ("raylet", "gcs_server")
# The file descriptors of standard output and standard error.
_OUTPUT_DESCRIPTORS = (1, 2)


@contextmanager
def embedded_ray(workers: int | None) -> Iterator[None]:
    """Run a private Ray with `workers` cores, or as many as fit, and end all its processes afterwards."""
    with environment_variables(**_LEAN_VARIABLES), private_environment() as scratch, ExitStack() as stack:
        import ray

        from .processes import kill, listening_hosts, ray_processes, sweeper_of

        # The next three clean up from last to first, each even if a second Ctrl-C cuts the one before it short.
        sweeper = stack.enter_context(sweeper_of(scratch))
        # Ray forgets the processes of a start that was interrupted, and they must not outlive their launcher file.
        stack.callback(lambda: kill(ray_processes(scratch)))
        stack.callback(ray.shutdown)

        with interruptions_held():  # a driver that is left half connected crashes when Python exits
            _start(scratch, workers or default_workers())
        sweeper.stop_looking()
        # What Ray's native servers bind cannot be asked beforehand.
        for host in listening_hosts(ray_processes(scratch)):
            require_loopback(host)
        yield


def has_stopped() -> bool:
    """Whether the Ray that started here has died. Once Ray notices that, it ends this process without a word."""
    with using_internals():
        node = sys.modules["ray"]._private.worker._global_node
        if node is None:
            return False
        return any(kind in _VITAL_PROCESSES for kind, _ in node.dead_processes())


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
    """A process of Ray's that is deaf to SIGTERM, as are its descendants.

    A scheduler sends that signal to every process of a job. Ray's processes hold the finished samples, and must last
    until the driver has had those written.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        # A blocked signal stays blocked in a child, whatever handler that installs.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        try:
            super().__init__(*arguments, **options)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def terminate(self) -> None:
        """Kill it and its descendants. `ray.shutdown` calls this, and the usual SIGTERM would do nothing."""
        from .processes import family_of, kill

        if self.poll() is None:
            kill(family_of(self.pid))


@contextmanager
def _sheltered_processes() -> Iterator[None]:
    """Make Ray start each of its processes as a `_ShelteredProcess`, within this block."""
    with ExitStack() as stack:
        with using_internals():
            from ray._private import services

            stack.enter_context(replaced_attribute(services, "ConsolePopen", _ShelteredProcess))
        yield


@contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """Send to `log` whatever the processes that start within this block print, for as long as they live."""
    with ExitStack() as stack, log.open("wb") as file:
        for descriptor in _OUTPUT_DESCRIPTORS:
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            os.dup2(file.fileno(), descriptor)
        yield
