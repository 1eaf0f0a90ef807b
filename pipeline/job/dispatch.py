"""The driver's loop, which keeps Ray's workers supplied with videos and takes in what they make.

Each video is one task (`tasks.run_video`), and only a bounded number are in flight. The driver waits for one thing
of each video at a time, which its `_Stage` names:

    submitted ─▶ STARTING ─▶ RUNNING ─▶ its sample goes to the packer, or its failure into the manifest
                                └─ its worker dies, or its time runs out ─▶ CHECKING_NODE

A task that fails does not always mean a bad video, and `diagnosis.py` tells three cases apart:

- The video is at fault for certain. Its row gets the status.
- The video is suspected, since its worker died or hung. But a lost node looks the same, so the node is asked for a
  sign of life. If it answers, the attempt counts against the video, which is blamed after the second.
- The failure is transient: storage or the cluster is at fault. The video is submitted again after a delay, and at
  worst stays pending for the next run.

Everything here runs on one thread. Ctrl-C and SIGTERM are held back until a step of the loop has ended, and then the
finished samples are written before the interruption goes on.
"""

import functools
import itertools
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import ray
from ray.exceptions import RayError

from ...core import storage
from ...core.errors import AvshardsError
from ...manifests.results import as_pending
from ...manifests.rows import ManifestRow
from ..cluster.embedded import has_stopped
from ..cluster.endings import interruptions_held
from .diagnosis import Fault, Postponement, Suspicion, TransientFailure, diagnose, timed_out
from .manifest_writer import ManifestWriter
from .nodes import Capacity, describe, measure_capacity, run_on
from .packing import FinishedSample, Packer
from .progress import JobProgress
from .settings import JobSettings
from .tasks import STORING, Work, answer, video_task

# A worker may die once through no fault of its video, as when a neighbour takes the memory. The messages say "twice".
_ATTEMPTS_BEFORE_BLAME = 2
# When this many videos in a row use up their retries, storage or the cluster is down and the build stops.
_MOST_POSTPONED_IN_A_ROW = 10
# How often the clocks are looked at, and so the longest that a timeout or an interruption goes unnoticed.
_TICK_S = 0.25
# How often the cluster's nodes are counted, which takes a request to its head.
_COUNT_NODES_EVERY_S = 5
# The time for the last shards after an interruption. Kubernetes and Slurm kill a job 30 s after their SIGTERM.
_LAST_WRITES_S = 25
# Each wait goes through all that is awaited. With more than this, a second wait gathers whatever else is ready.
_MANY_AWAITED = 16


class _Stage(Enum):
    """What the driver is waiting for."""

    STARTING = auto()  # the task's first report, which names its node and starts its clock
    RUNNING = auto()  # the end of the task
    CHECKING_NODE = auto()  # a sign of life from the node on which the task died or hung


@dataclass(eq=False)
class _Video:
    """A video that has been submitted, and has no outcome yet."""

    row: ManifestRow
    failed_attempts: int = 0  # in which its worker died or hung on a node that still answered
    transient_failures: int = 0
    retry_at: float = 0  # by `time.monotonic`, like the deadline

    # Of the present attempt:
    stage: _Stage = _Stage.STARTING
    task: Any = None  # Ray's generator of what `run_video` yields
    node: str | None = None  # known once it is running
    deadline: float = math.inf
    suspicion: Suspicion | None = None  # while its node is being checked


class Dispatcher:
    """Processes the videos of `rows`, and gives the outcome of each to the manifest's writer."""

    def __init__(
        self, rows: Iterator[ManifestRow], work: Work, writer: ManifestWriter, job: JobSettings, progress: JobProgress
    ) -> None:
        self._source_root = work.root
        self._writer = writer
        self._job = job
        self._progress = progress
        self._video_task = video_task(work, writer.lease.file, gpus=job.gpus_per_worker)

        # A video without an outcome is in just one of these four.
        self._unsubmitted = rows
        self._awaited: dict[Any, _Video] = {}  # by the Ray reference that ends its stage
        self._delayed: list[_Video] = []  # after a transient failure
        self._packer = Packer(writer, shard_bytes=job.shard_megabytes * 1e6)

        self._capacity = Capacity(workers=0, most_in_flight=0)
        self._postponed_in_a_row = 0
        self._next_tick = 0.0
        self._next_node_count = 0.0

    @property
    def workers(self) -> int:
        """How many videos could be processed at once, when the nodes were last counted."""
        return self._capacity.workers

    def run(self) -> None:
        """Go on until every video has an outcome. If that is cut short, store the finished samples first."""
        try:
            # Within a step, an interruption could drop a sample on its way from one list to another.
            with interruptions_held() as is_interrupted:
                while self._step():
                    if is_interrupted():
                        self._take_in_ended_tasks()
                        break
        except RayError as error:
            raise AvshardsError(f"Ray failed: {describe(error).rstrip('.')}. Run the same command again.") from error
        except BaseException:
            self._wind_down()
            raise
        # Work is left here only if a program's own handler took the interruption, and raised nothing.
        self._wind_down()

    def _step(self) -> bool:
        """Submit videos, wait for up to a tick, and deal with what has ended. Returns whether any work is left."""
        if time.monotonic() >= self._next_tick:
            self._tick()
        if not self._packer.is_backed_up(self.workers):
            self._submit_new_videos()
            if not self._awaited and not self._delayed:
                self._packer.close_shard()  # no more samples are coming

        references = [*self._awaited, *self._packer.writes]
        if references:
            for reference in _wait_for_any(references):
                if reference in self._awaited:
                    self._advance(reference)
                else:
                    self._packer.collect(reference)
            return True
        if self._delayed:
            time.sleep(_TICK_S)
            return True
        return False

    def _tick(self) -> None:
        """Do all that is due by the clock."""
        now = time.monotonic()
        self._next_tick = now + _TICK_S
        if has_stopped():
            raise RayError("one of its own processes was killed, perhaps for want of memory")
        if now >= self._next_node_count:
            self._next_node_count = now + _COUNT_NODES_EVERY_S
            self._capacity = measure_capacity(self._job)
        self._submit_due_retries(now)
        self._cancel_overdue_tasks(now)
        self._packer.close_shard_if_old()
        self._writer.save_if_due()

    # Submitting

    def _submit_new_videos(self) -> None:
        room = self._capacity.most_in_flight - len(self._awaited) - len(self._delayed)
        for row in itertools.islice(self._unsubmitted, max(0, room)):
            self._submit(_Video(row))

    def _submit_due_retries(self, now: float) -> None:
        due = [video for video in self._delayed if video.retry_at <= now]
        for video in due:
            self._delayed.remove(video)
            self._submit(video)

    def _submit(self, video: _Video) -> None:
        is_retry = video.failed_attempts > 0 or video.transient_failures > 0
        # Only a long video uses the number. Another shard may get it too: their digests tell them apart.
        shard_number = self._writer.last_shard_number + 1
        video.node = None
        video.task = self._video_task.remote(video.row, shard_number, is_retry)
        self._await(video, _Stage.STARTING, video.task)

    # Following a task

    def _await(self, video: _Video, stage: _Stage, reference: Any, *, within_s: float = math.inf) -> None:
        video.stage = stage
        video.deadline = time.monotonic() + within_s
        self._awaited[reference] = video

    def _advance(self, reference: Any) -> None:
        """Move on the video that was waiting for `reference`, which is ready."""
        video = self._awaited.pop(reference)
        match video.stage:
            case _Stage.STARTING:
                self._start_clock(video)
            case _Stage.RUNNING:
                self._take_result(video)
            case _Stage.CHECKING_NODE:
                self._judge(video, sign_of_life=reference)

    def _start_clock(self, video: _Video) -> None:
        try:
            video.node = ray.get(next(video.task))
        except RayError as error:
            self._handle_failure(video, error)
            return
        self._await(video, _Stage.RUNNING, video.task.completed(), within_s=self._timeout_s(video))

    def _take_result(self, video: _Video) -> None:
        try:
            ray.get(video.task.completed())  # raises if the task did
            results = ray.get(next(video.task))
            if results == STORING:
                results = ray.get(next(video.task))
            body_references = list(video.task)
        except RayError as error:
            self._handle_failure(video, error)
            return
        video.task = None

        row = video.row | results
        if body_references:
            (body,) = body_references  # the bytes stay on their node
            on_loss = functools.partial(self._redo_lost_sample, video)
            self._packer.add(FinishedSample(row, body, video.node, on_loss))
        else:  # the video gave no sample, or was so long that its worker has stored it
            self._writer.add([row])
        self._postponed_in_a_row = 0
        self._progress.count_outcome(row)

    def _cancel_overdue_tasks(self, now: float) -> None:
        for reference, video in list(self._awaited.items()):
            if now <= video.deadline:
                continue
            # A task that has reported again is done with its video. Storing gigabytes may take any time.
            is_processed = video.task.next_ready() or _ready_now([reference])
            if not is_processed:
                del self._awaited[reference]
                ray.cancel(video.task, force=True)
                self._suspect(video, timed_out(self._timeout_s(video)))

    def _timeout_s(self, video: _Video) -> float:
        return self._job.timeout_for(video.row["source_bytes"] or 0)

    # Failures

    def _handle_failure(self, video: _Video, error: RayError) -> None:
        has_started = video.node is not None
        match diagnose(error, self._source_root, video.row["path"], has_started=has_started):
            case Fault() as fault:
                self._blame(video, fault)
            case Suspicion() as suspicion:
                self._suspect(video, suspicion)
            case TransientFailure(reason):
                self._retry_later(video, reason)
            case Postponement(reason):
                self._postpone(video, reason)

    def _suspect(self, video: _Video, suspicion: Suspicion) -> None:
        """Ask the video's node for a sign of life, for `_judge`."""
        assert video.node is not None
        video.suspicion = suspicion
        self._await(video, _Stage.CHECKING_NODE, run_on(video.node, answer))

    def _judge(self, video: _Video, *, sign_of_life: ray.ObjectRef) -> None:
        """Count a failed attempt against a suspected video, unless its whole node was lost."""
        assert video.suspicion is not None
        try:
            ray.get(sign_of_life)
        except RayError:
            self._retry_later(video, "its node was lost")
            return
        video.failed_attempts += 1
        if video.failed_attempts < _ATTEMPTS_BEFORE_BLAME:
            self._submit(video)
        else:
            self._blame(video, video.suspicion.fault)

    def _blame(self, video: _Video, fault: Fault) -> None:
        row = video.row | {"status": fault.status, "error": fault.error}
        self._writer.add([row])
        self._progress.count_outcome(row)

    def _redo_lost_sample(self, video: _Video, reason: str) -> None:
        self._progress.take_back()
        self._retry_later(video, reason)

    def _retry_later(self, video: _Video, reason: str) -> None:
        """After a transient failure, wait longer each time. Once the delays are used up, leave it to the next run."""
        if video.transient_failures >= len(storage.RETRY_DELAYS_S):
            self._postpone(video, f"storage or the cluster kept failing: {reason}")
            self._stop_if_all_keep_failing(reason)
            return
        video.retry_at = time.monotonic() + storage.RETRY_DELAYS_S[video.transient_failures]
        video.transient_failures += 1
        self._delayed.append(video)

    def _postpone(self, video: _Video, reason: str) -> None:
        """Leave a video pending, for the next run."""
        self._writer.add(as_pending([video.row["key"]], error=reason))
        self._progress.count_postponed()

    def _stop_if_all_keep_failing(self, reason: str) -> None:
        self._postponed_in_a_row += 1
        if self._postponed_in_a_row >= _MOST_POSTPONED_IN_A_ROW:
            raise AvshardsError(
                f"Storage or the cluster keeps failing: {reason.rstrip('.')}. "
                "No video is blamed; put that right and run the same command again."
            )

    # Ending early

    def _take_in_ended_tasks(self) -> None:
        """Collect the videos that have ended, without waiting for any."""
        while self._awaited:
            ready = _ready_now(list(self._awaited))
            if not ready:
                return
            for reference in ready:
                self._advance(reference)

    def _wind_down(self) -> None:
        """Stop the videos in flight and store those that are finished, as far as Ray and storage still work."""
        with suppress(RayError, AvshardsError, OSError):
            for video in self._awaited.values():
                ray.cancel(video.task, force=True)
            self._packer.finish(within_s=_LAST_WRITES_S)


def _wait_for_any(references: list[Any]) -> list[Any]:
    """Wait for up to a tick, and return some of the references that are ready."""
    ready, others = ray.wait(references, timeout=_TICK_S, fetch_local=False)
    if ready and len(others) > _MANY_AWAITED:
        ready += _ready_now(others)
    return ready


def _ready_now(references: list[Any]) -> list[Any]:
    ready, _ = ray.wait(references, num_returns=len(references), timeout=0, fetch_local=False)
    return ready
