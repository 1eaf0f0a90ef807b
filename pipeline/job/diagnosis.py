"""Telling whose fault it is when a video's task fails: the video's, perhaps the video's, or storage's or Ray's.

A video that merely cannot be decoded does not come here, since its task ends well and reports the status.
"""

from dataclasses import dataclass

from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from ...core.errors import AvshardsError
from ...core.spool import TemporaryFolderError
from ...core.storage import Location
from ...manifests.schema import Status
from .nodes import describe


@dataclass(frozen=True)
class Fault:
    """The video is to blame, and its row gets this status and error."""

    status: Status
    error: str


@dataclass(frozen=True)
class Suspicion:
    """The video's worker died or hung. If that happens again on a sound node, the video gets this fault."""

    fault: Fault


@dataclass(frozen=True)
class TransientFailure:
    """Storage or the cluster failed, which says nothing about the video."""

    reason: str


@dataclass(frozen=True)
class Postponement:
    """The worker lacks room for this video. That is not the video's fault, and trying again at once would not help."""

    reason: str


Diagnosis = Fault | Suspicion | TransientFailure | Postponement


def diagnose(error: RayError, root: Location, path: str, *, has_started: bool) -> Diagnosis:
    """Say what the failure of a video's task means.

    Args:
        error: What Ray raised for the task.
        root: The source's folder.
        path: The video's, within `root`.
        has_started: Whether the worker had reported that it was beginning on the video.

    Raises:
        AvshardsError: No video can succeed, as when the cache is full or a worker lacks a library.
    """
    if isinstance(error, RayTaskError) and error.cause is not None:
        return _diagnose_exception(error, root, path)
    if not has_started:
        return TransientFailure(describe(error))
    if isinstance(error, OutOfMemoryError):
        return Suspicion(Fault(Status.CRASHED, "its worker ran out of memory twice; try fewer --workers"))
    return Suspicion(Fault(Status.CRASHED, "it killed its worker twice, by a fault in native code or want of memory"))


def timed_out(timeout_s: float) -> Suspicion:
    """The diagnosis of a task that was cancelled for taking too long."""
    return Suspicion(Fault(Status.TIMEOUT, f"it did not finish in {timeout_s:.0f} s, twice; see --timeout"))


def _diagnose_exception(error: RayTaskError, root: Location, path: str) -> Diagnosis:
    """Diagnose a task that raised, and whose worker lives on."""
    cause = error.cause
    if isinstance(cause, TemporaryFolderError):
        return Postponement(str(cause))
    if isinstance(cause, PermissionError):
        return Fault(Status.UNREADABLE, "there is no permission to read it")
    if isinstance(cause, FileNotFoundError) and _has_gone_alone(root, path):
        return Fault(Status.MISSING, "the file went away during the build")
    if isinstance(cause, AvshardsError):
        raise cause from error
    if isinstance(cause, OSError | RayError):
        return TransientFailure(describe(error))
    raise AvshardsError(f"A worker cannot process videos: {describe(error)}") from error


def _has_gone_alone(root: Location, path: str) -> bool:
    """Whether just this file is missing. A disk that drops out takes the whole folder with it."""
    try:
        return not (root / path).exists() and len(root.list()) > 0
    except OSError:
        return False
