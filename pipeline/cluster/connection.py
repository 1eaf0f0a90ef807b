"""Giving a job its Ray: the session that is open, a cluster to join, or one that starts on this machine."""

import logging
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ...core.errors import AvshardsError
from ...core.overrides import environment_variables, replaced_attribute
from .embedded import embedded_ray
from .endings import interruptions_held
from .privacy import using_internals

# How Ray's paragraphs about a lost worker or node begin. It prints them whatever `log_to_driver` says, and the job
# accounts for each loss itself.
_NOTICES_OF_LOSS = (
    "A worker died or was killed",
    r"\d+ Workers \(tasks / actors\) killed due to memory pressure",
    "The node with node id: .* has been marked dead",
    "Raylet is terminated",
)
# Ray reads these when it is imported. The user's own values win.
_IMPORT_DEFAULTS = {
    "RAY_DEDUP_LOGS_SKIP_REGEX": "|".join(_NOTICES_OF_LOSS),
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the current folder
    # Its handler for crashes takes SIGTERM for one, and on shutdown leaves that signal with no handler at all.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
# Ray's complaint about a mismatch holds this twice: for the cluster, then for this process.
_VERSIONS = re.compile(r"Ray: (\S+)\s+Python: (\S+)")
# Ray sets this for a process that `ray job submit` has started.
_SUBMITTED_JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"


@contextmanager
def ray_session(address: str | None = None, *, workers: int | None = None) -> Iterator[None]:
    """Have a Ray for the length of a block. A session that is open already is used, and left open.

    Args:
        address: The cluster to join, as HOST:PORT or `auto`. Without it, a private Ray starts on this machine.
        workers: The cores of a Ray that starts here; by default as many as the machine has room for.

    Raises:
        AvshardsError: The cluster cannot be joined, or the installed Ray cannot be kept private.
    """
    if _is_connected():
        yield
        return

    address = cluster_address(address)
    _import_ray()
    session = _joined(address) if address else embedded_ray(workers)
    with ExitStack() as stack:
        # These two apply only while the session opens.
        with _keeping_sigterm_handler(), warnings.catch_warnings():
            # Older Rays announce changes to come, about which a user of avshards can do nothing.
            warnings.filterwarnings("ignore", category=FutureWarning, module=r"ray\.")
            stack.enter_context(session)
        yield


def cluster_address(asked: str | None) -> str | None:
    """The cluster to join, or None where Ray is to start here. What `ray job submit` started stays on that cluster."""
    if asked:
        return asked
    if _SUBMITTED_JOB_VARIABLE in os.environ:
        return "auto"
    return None


def will_join_cluster(asked: str | None) -> bool:
    """Whether `ray_session` would connect this process to a cluster."""
    return cluster_address(asked) is not None and not _is_connected()


@contextmanager
def _keeping_sigterm_handler() -> Iterator[None]:
    """Keep a starting Ray from handling SIGTERM. Its handler exits at once, and leaves no time to save work."""
    if threading.current_thread() is not threading.main_thread():  # only that one has handlers
        yield
        return
    with ExitStack() as stack:
        # Its native code installs one too, where the caller has imported Ray without our defaults.
        our_handler = signal.getsignal(signal.SIGTERM)
        stack.callback(signal.signal, signal.SIGTERM, our_handler)
        with using_internals():
            from ray._private import utils

            stack.enter_context(replaced_attribute(utils, "set_sigterm_handler", lambda handler: None))
        yield


def _is_connected() -> bool:
    """Whether this process has a Ray session. Asking does not import Ray."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _import_ray() -> None:
    """Import Ray under our defaults, which then leave the environment again."""
    unset = {name: value for name, value in _IMPORT_DEFAULTS.items() if name not in os.environ}
    # Native modules do not survive an import that is cut short.
    with environment_variables(**unset), interruptions_held():
        import ray  # noqa: F401


@contextmanager
def _joined(address: str) -> Iterator[None]:
    """Be a driver of the cluster at `address`, and leave the cluster running afterwards."""
    if "://" in address:
        raise AvshardsError(
            "address must be HOST:PORT or auto, given on a node of the cluster; from elsewhere, use `ray job submit`."
        )
    import ray

    try:
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
        except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise AvshardsError(f"Cannot join the Ray cluster at {address}: {_why_not_joined(error)}") from error
        yield
    finally:
        ray.shutdown()


def _why_not_joined(error: BaseException) -> str:
    """One line from Ray's many, which keeps the versions where they are the cause."""
    match _VERSIONS.findall(f"{error}\n{error.__cause__}"):
        case [(cluster_ray, cluster_python), (our_ray, our_python)]:
            return (
                f"it has Ray {cluster_ray} on Python {cluster_python}, and this command has Ray {our_ray} on Python "
                f"{our_python}. Run it where both are the same as the cluster's, to the last digit."
            )
        case _:
            first_line, _, _ = str(error).strip().partition("\n")
            return first_line
