"""What runs on Ray's workers, as plain functions."""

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
from ...core.storage import Location, telling_refusals, with_retries
from ..cluster.connection import restore_home
from ..processing_version import PROCESSING_VERSION
from ..settings import PreprocessSettings
from ..shards.records import Row, commit_shard, shard_name
from ..shards.shard import Body
from ..spool import Joined

_REPORT_DELAY_S = 0.2

restore_home()


@dataclass(frozen=True)
class Work:
    """What every video of a build shares."""

    root: Location
    settings: PreprocessSettings
    device: str
    process: Callable[..., Any] | None = None  # takes the place of `process_video`


def run_video(work: Work, lease: Location, row: Row, shard_number: int, suspect: bool) -> Iterator[Any]:
    """Yields the node's id when the video's clock starts, then its results, then the body if that is yet to be stored.

    A long video's body is too large to hand on, so it is written here, as the only sample of shard `shard_number`.
    An OSError is storage's fault and propagates. Any other exception is the video's.
    """
    process = work.process or _process_video(work.settings.cropped, work.device)
    with telling_refusals(), (work.root / row["path"]).open() as file:
        yield ray.get_runtime_context().get_node_id()
        if suspect:  # lets that report leave before a crash takes it along
            time.sleep(_REPORT_DELAY_S)
        try:
            video = process(file, key=row["key"], settings=work.settings, device=work.device)
        except OSError:
            raise
        except Exception as error:
            yield {"status": "crashed", "error": " ".join(f"{type(error).__name__}: {error}".split())[:500]}
            return
    if video.sample is None:
        yield video.row
        return

    body = video.sample.body
    results = {"processing_version": PROCESSING_VERSION} | video.row | {"sample_crc": _crc_of(body)}
    if isinstance(body, Joined):
        yield _store_alone(lease, shard_number, row | results, body)
    else:
        yield results
        yield np.frombuffer(body, np.uint8)  # an array is read from shared memory without a copy


def store_shard(lease: Location, name: str, rows: list[Row], *bodies: np.ndarray) -> list[Row]:
    return _commit(lease, name, rows, [body.data for body in bodies])


def cannot_write(cache: Location, cause: str) -> AvshardsError:
    return AvshardsError(
        f"Cannot write to {cache}: {cause.rstrip('.')}. "
        "Finished shards are kept; put that right and run the same command again."
    )


def _store_alone(lease: Location, shard_number: int, row: Row, body: Joined) -> Row:
    try:
        (placed,) = _commit(lease, shard_name(shard_number, [row]), [row], [body])
    except OSError as error:  # as such it would be put down to the source, and the video done all over again
        raise cannot_write(lease.parent, str(error)) from error
    return placed


def _commit(lease: Location, name: str, rows: list[Row], bodies: Sequence[Body]) -> list[Row]:
    def attempt() -> list[Row]:
        if not lease.exists():
            raise OSError(f"the worker on {ray.util.get_node_ip_address()} does not see the cache as the driver does")
        return commit_shard(lease.parent, name, rows, bodies)

    return with_retries(attempt)


def _crc_of(body: bytes | Joined) -> int:
    crc = 0
    for part in body if isinstance(body, Joined) else [body]:
        crc = crc32(part, crc)
    return crc


def node_problem(lease: Location, video: Location, version: str) -> str | None:
    """Why this node cannot work on the build, if it cannot."""
    installed = importlib.metadata.version("avshards")
    if installed != version:
        return f"has avshards {installed}, and the driver has {version}; install the same on every node"
    for place, named, what in ((lease, lease.parent, "cache"), (video, video, "video")):
        try:
            if not place.exists():
                return f"does not see the {what} {named}; use s3:// or a disk that every node mounts at that path"
        except OSError as error:
            return f"cannot reach the {what} {named}: {error}"
    return None


def answer() -> None:
    """Shows that a node is alive."""


@functools.cache
def _process_video(cropped: bool, device: str) -> Callable[..., Any]:
    """Loads all that takes seconds, so that neither its time nor its failure is put down to a video."""
    from ..media.mel import log_mel
    from ..video import process_video, set_up_worker

    set_up_worker()
    log_mel(np.zeros(16000, np.float32), 16000)
    if not cropped:
        from ..faces.detector import detector_on

        detector_on(device)
    return process_video
