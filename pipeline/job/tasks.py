"""What runs on Ray's workers.

Any task may be the first in its worker, so each that reaches storage begins with `restore_home`, for `~/.aws`.
"""

import functools
import importlib.metadata
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
from zlib_ng.zlib_ng import crc32

from ...core.errors import AvshardsError
from ...core.spool import Joined
from ...core.storage import Location, telling_refusals, with_retries
from ...manifests.rows import ManifestRow
from ...manifests.schema import Status
from ..cluster.privacy import restore_home
from ..processing_version import PROCESSING_VERSION
from ..settings import PreprocessSettings
from ..shards.records import commit_shard, shard_name
from ..shards.shard import Body

# A video that crashes its worker at once may take the report of its start along, and would then never be blamed. So a
# video that has failed before waits this long for the report to leave.
_REPORT_DELAY_S = 0.2
# An exception's text can be of any length, and it goes into the manifest.
_MOST_ERROR_CHARACTERS = 500
# Of the second of silence that makes a worker load its audio libraries.
_WARM_UP_SAMPLE_RATE = 16000

STORING = "storing"


@dataclass(frozen=True, kw_only=True)
class Work:
    """What every video of a build shares."""

    root: Location  # that the videos' paths are relative to
    settings: PreprocessSettings
    device: str
    process: Callable[..., Any] | None = None  # takes the place of `process_video`


def video_task(work: Work, lease: Location, *, gpus: float) -> Any:
    """Make the Ray task that calls `run_video` for one build, on one core and this share of a GPU."""

    # In a closure, `work` travels to each worker once. As an argument it would be fetched for every video.
    def run(row: ManifestRow, shard_number: int, is_retry: bool) -> Iterator[Any]:
        yield from run_video(work, lease, row, shard_number, is_retry)

    # Without `max_calls=0`, Ray would start a fresh worker for every task that has a GPU.
    return ray.remote(num_cpus=1, num_gpus=gpus, max_retries=0, max_calls=0)(run)


def run_video(work: Work, lease: Location, row: ManifestRow, shard_number: int, is_retry: bool) -> Iterator[Any]:
    """Turn one video into a sample.

    Args:
        work: What all videos share.
        lease: The driver's lease, which lies in the cache.
        row: The video's key, path and labels.
        shard_number: For a long video, whose body is too large to hand on, and is written here as a shard of its own.
        is_retry: Whether an earlier attempt has failed.

    Yields:
        First the node's id, which starts the video's clock. Then the video's results, as columns of the manifest.
        Last the sample's body as uint8 [bytes], unless there is none or it is stored already. A long video reports
        `STORING` before its results, which stops its clock.

    Raises:
        OSError: Storage failed. Any other exception in processing is the video's fault, and becomes its status.
        AvshardsError: A long video's shard cannot be written.
    """
    restore_home()
    process = work.process or _load_process_video(work.settings.cropped, work.device)
    with telling_refusals(), (work.root / row["path"]).open() as file:
        yield ray.get_runtime_context().get_node_id()
        if is_retry:
            time.sleep(_REPORT_DELAY_S)
        try:
            video = process(file, key=row["key"], settings=work.settings, device=work.device)
        except OSError:
            raise
        except Exception as error:
            yield _as_crashed(error)
            return
    if video.sample is None:
        yield video.row
        return

    body = video.sample.body
    results = {"processing_version": PROCESSING_VERSION} | video.row | {"sample_crc": _crc_of(body)}
    is_long = isinstance(body, Joined)
    if is_long:
        yield STORING
        yield _store_alone(lease, shard_number, row | results, body)
    else:
        yield results
        yield np.frombuffer(body, np.uint8)  # an array is read from shared memory without a copy


def store_shard(lease: Location, name: str, rows: list[ManifestRow], *bodies: np.ndarray) -> list[ManifestRow]:
    """Write a shard and its record into the cache that holds `lease`. Returns the rows with their places."""
    restore_home()
    return _commit(lease, name, rows, [body.data for body in bodies])


def node_problem(lease: Location, video: Location, driver_version: str) -> str | None:
    """Why this node cannot work on the build, worded to follow its address; None if it can."""
    restore_home()
    installed = importlib.metadata.version("avshards")
    if installed != driver_version:
        return f"has avshards {installed}, and the driver has {driver_version}; install the same on every node"
    return _access_problem(lease, f"cache {lease.parent}") or _access_problem(video, f"video {video}")


def answer() -> None:
    """Show that a node is alive, by running at all."""


def cannot_write(cache: Location, cause: str) -> AvshardsError:
    """The error that stops a build whose shards cannot be stored."""
    return AvshardsError(
        f"Cannot write to {cache}: {cause.rstrip('.')}. "
        "Finished shards are kept; put that right and run the same command again."
    )


@functools.cache
def _load_process_video(cropped: bool, device: str) -> Callable[..., Any]:
    """Load all that takes seconds, so that neither its time nor its failure is put down to a video."""
    from ..media.mel import log_mel
    from ..video import process_video, set_up_worker

    set_up_worker()
    log_mel(np.zeros(_WARM_UP_SAMPLE_RATE, np.float32), _WARM_UP_SAMPLE_RATE)
    if not cropped:
        from ..faces.detector import detector_on

        detector_on(device)
    return process_video


def _as_crashed(error: Exception) -> ManifestRow:
    one_line = " ".join(f"{type(error).__name__}: {error}".split())
    return {"status": Status.CRASHED, "error": one_line[:_MOST_ERROR_CHARACTERS]}


def _crc_of(body: bytes | Joined) -> int:
    if not isinstance(body, Joined):
        return crc32(body)
    crc = 0
    for part in body:
        crc = crc32(part, crc)
    return crc


def _store_alone(lease: Location, shard_number: int, row: ManifestRow, body: Joined) -> ManifestRow:
    """Write a long video's sample as a shard of its own. Returns the row with its place."""
    try:
        (placed,) = _commit(lease, shard_name(shard_number, [row]), [row], [body])
    except OSError as error:  # as such it would be put down to the source, and the video done all over again
        raise cannot_write(lease.parent, str(error)) from error
    return placed


def _commit(lease: Location, name: str, rows: list[ManifestRow], bodies: Sequence[Body]) -> list[ManifestRow]:
    def attempt() -> list[ManifestRow]:
        # A node that lacks the shared disk would write to its own, where nobody finds the shard.
        if not lease.exists():
            raise OSError(f"the worker on {ray.util.get_node_ip_address()} does not see the cache as the driver does")
        return commit_shard(lease.parent, name, rows, bodies)

    return with_retries(attempt)


def _access_problem(file: Location, description: str) -> str | None:
    try:
        if file.exists():
            return None
    except OSError as error:
        return f"cannot reach the {description}: {error}"
    return f"does not see the {description}; use s3:// or a disk that every node mounts at that path"
