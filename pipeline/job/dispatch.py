"""The driver's loop: a bounded number of videos in flight, and who is to blame when one fails.

A video is blamed once it has killed a worker or run out of time twice, on nodes that still answer afterwards. Every
other failure is a hiccup of storage or of the cluster: the video is tried again later, and at worst stays pending.
"""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from ...core import storage
from ...core.errors import AvshardsError
from ...manifests.results import as_pending
from ..cluster.connection import has_stopped
from ..cluster.endings import interruptions_held
from ..shards.records import Row
from .manifest_writer import Ledger
from .nodes import count_slots, describe, run_on
from .packing import Finished, Packer
from .progress import Progress
from .settings import JobSettings
from .tasks import Work, answer, run_video

_STRIKES = 2
_TICK_S = 0.25
_CENSUS_S = 5
# For the last shards after an interruption. Kubernetes and Slurm kill a job 30 s after their SIGTERM.
_LAST_WRITES_S = 25
_PUT_OFF_IN_A_ROW = 10


@dataclass(eq=False)
class _Video:
    row: Row
    strikes: int = 0
    hiccups: int = 0
    not_before: float = 0
    task: Any = None
    node: str | None = None  # known once the video's clock runs
    deadline: float = math.inf


class Dispatcher:
    """Processes `rows` into the ledger."""

    def __init__(self, rows: Iterator[Row], work: Work, ledger: Ledger, job: JobSettings, progress: Progress) -> None:
        self._rows, self._root, self._ledger, self._job, self._progress = rows, work.root, ledger, job, progress

        lease = ledger.lease.file

        def video_task(row: Row, shard_number: int, suspect: bool) -> Iterator[Any]:
            # `work` travels once, with the function. As an argument it would be fetched for every video.
            yield from run_video(work, lease, row, shard_number, suspect)

        gpus = job.gpu_share if job.device == "cuda" else 0
        # Ray would otherwise start a fresh worker for every task that has a GPU.
        self._task = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=0, max_calls=0)(video_task)
        self._packer = Packer(ledger, shard_bytes=job.shard_megabytes * 1e6)
        self._awaited: dict[Any, tuple[_Video, Callable[[], None]]] = {}
        self._delayed: list[_Video] = []
        self._put_off = 0
        self._next_tick = self._next_census = 0.0
        self.slots = self._most_in_flight = 0

    def run(self) -> None:
        try:
            # Within a step, an interruption could drop a sample on its way from one list to another.
            with interruptions_held() as is_interrupted:
                while self._step():
                    if is_interrupted():
                        self._take_in_finished()
                        break
        except RayError as error:
            raise AvshardsError(f"Ray failed: {describe(error).rstrip('.')}. Run the same command again.") from error
        except BaseException:
            self._wind_down()
            raise

    def _step(self) -> bool:
        if time.monotonic() >= self._next_tick:
            self._tick()
        backed_up = len(self._packer.writing) > 2 + self.slots // 8
        room = 0 if backed_up else self._most_in_flight - len(self._awaited) - len(self._delayed)
        for row in itertools.islice(self._rows, max(0, room)):
            self._submit(_Video(row))
        if not (self._awaited or self._delayed or backed_up):
            self._packer.close()

        waited = [*self._awaited, *self._packer.writing]
        if not waited:
            time.sleep(_TICK_S if self._delayed else 0)
            return bool(self._delayed)
        ready, rest = ray.wait(waited, timeout=_TICK_S, fetch_local=False)
        if ready and len(rest) > 16:
            ready += ray.wait(rest, num_returns=len(rest), timeout=0, fetch_local=False)[0]
        for item in ready:
            if item in self._awaited:
                self._awaited.pop(item)[1]()
            else:
                self._packer.collect(item)
        return True

    def _tick(self) -> None:
        now = time.monotonic()
        self._next_tick = now + _TICK_S
        if has_stopped():
            raise RayError("one of its own processes was killed, perhaps for want of memory")
        if now >= self._next_census:
            self._next_census = now + _CENSUS_S
            slots, asked = count_slots(self._job), self._job.workers or math.inf
            self.slots = int(min(slots, asked))
            # One waits behind each that runs, which keeps workers busy and asks an autoscaler for more.
            self._most_in_flight = self.slots if asked < slots else max(2, 2 * slots)
        for video in [video for video in self._delayed if video.not_before <= now]:
            self._delayed.remove(video)
            self._submit(video)
        for item, (video, _) in list(self._awaited.items()):
            if now > video.deadline and not ray.wait([item], timeout=0, fetch_local=False)[0]:
                del self._awaited[item]
                ray.cancel(video.task, force=True)
                self._accuse(
                    video, "timeout", f"it did not finish in {self._timeout(video):.0f} s, twice; see --timeout"
                )
        self._packer.close_if_old()
        self._ledger.save_if_due()

    def _submit(self, video: _Video) -> None:
        video.node, video.deadline = None, math.inf
        suspect = bool(video.strikes or video.hiccups)
        # Only a long video uses the number. Another shard may get it too: their digests tell them apart.
        video.task = self._task.remote(video.row, self._ledger.last_shard_number + 1, suspect)
        self._awaited[video.task] = video, functools.partial(self._started, video)

    def _started(self, video: _Video) -> None:
        try:
            video.node = ray.get(next(video.task))
        except RayError as error:
            self._failed(video, error)
            return
        video.deadline = time.monotonic() + self._timeout(video)
        self._awaited[video.task.completed()] = video, functools.partial(self._ended, video)

    def _ended(self, video: _Video) -> None:
        try:
            ray.get(video.task.completed())
            outcome, *body = video.task
            row = video.row | ray.get(outcome)
        except RayError as error:
            self._failed(video, error)
            return
        video.task = None
        if body:
            self._packer.add(Finished(row, body[0], video.node, functools.partial(self._lost, video)))
        else:
            self._ledger.add([row])
        self._put_off = 0
        self._progress.note(row)

    def _failed(self, video: _Video, error: RayError) -> None:
        cause = error.cause if isinstance(error, RayTaskError) else None
        if isinstance(cause, PermissionError):
            self._blame(video, "unreadable", "there is no permission to read it")
        elif isinstance(cause, FileNotFoundError) and self._has_gone(video):
            self._blame(video, "missing", "the file went away during the build")
        elif isinstance(cause, AvshardsError):
            raise cause from error
        elif cause is not None and not isinstance(cause, OSError | RayError):
            raise AvshardsError(f"A worker cannot process videos: {describe(error)}") from error
        elif cause is not None or video.node is None:
            self._hiccup(video, describe(error))
        elif isinstance(error, OutOfMemoryError):
            self._accuse(video, "crashed", "its worker ran out of memory twice; try fewer --workers")
        else:
            self._accuse(video, "crashed", "it killed its worker twice, by a fault in native code or want of memory")

    def _has_gone(self, video: _Video) -> bool:
        """A file goes alone; a disk that drops out takes the whole folder with it."""
        with suppress(OSError):
            file = self._root / video.row["path"]
            return not file.exists() and bool(self._root.list())
        return False

    def _accuse(self, video: _Video, status: str, error: str) -> None:
        def judge() -> None:
            try:
                ray.get(sign_of_life)
            except RayError:
                self._hiccup(video, "its node was lost")
                return
            video.strikes += 1
            if video.strikes < _STRIKES:
                self._submit(video)
            else:
                self._blame(video, status, error)

        assert video.node is not None
        video.deadline = math.inf
        sign_of_life = run_on(video.node, answer)
        self._awaited[sign_of_life] = video, judge

    def _blame(self, video: _Video, status: str, error: str) -> None:
        row = video.row | {"status": status, "error": error}
        self._ledger.add([row])
        self._progress.note(row)

    def _lost(self, video: _Video, reason: str) -> None:
        self._progress.take_back()
        self._hiccup(video, reason)

    def _hiccup(self, video: _Video, reason: str) -> None:
        if video.hiccups < len(storage.RETRY_DELAYS_S):
            video.not_before = time.monotonic() + storage.RETRY_DELAYS_S[video.hiccups]
            video.hiccups += 1
            self._delayed.append(video)
            return
        (row,) = as_pending([video.row["key"]], error=f"storage or the cluster kept failing: {reason}")
        self._ledger.add([row])
        self._progress.bar.update()
        self._put_off += 1
        if self._put_off >= _PUT_OFF_IN_A_ROW:
            raise AvshardsError(
                f"Storage or the cluster keeps failing: {reason.rstrip('.')}. "
                "No video is blamed; put that right and run the same command again."
            )

    def _timeout(self, video: _Video) -> float:
        return self._job.timeout_for(video.row["source_bytes"] or 0)

    def _take_in_finished(self) -> None:
        """Collect the videos that have ended, without waiting for any."""
        while self._awaited:
            ready, _ = ray.wait(list(self._awaited), num_returns=len(self._awaited), timeout=0, fetch_local=False)
            if not ready:
                return
            for item in ready:
                self._awaited.pop(item)[1]()

    def _wind_down(self) -> None:
        """Stop the videos in flight and save those that are finished, as far as Ray and storage still work."""
        with suppress(RayError, AvshardsError, OSError):
            for video, _ in self._awaited.values():
                ray.cancel(video.task, force=True)
            self._packer.finish(within_s=_LAST_WRITES_S)
