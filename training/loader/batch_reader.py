"""From an epoch's steps to batches, which threads prepare while the model works on an earlier one.

Starting a batch takes a tensor for its frames, and gives each clip to a thread, which decodes straight into its part of
that tensor. Finishing it waits for those threads, and stacks what is small: sound, masks and labels.
"""

import functools
import math
from collections.abc import Generator, Iterable
from concurrent.futures import Executor, Future
from dataclasses import dataclass

import pyarrow as pa
import torch

from .batches import Batch, VideoMemory, collate, pinned, usual_columns
from .fetching import Fetcher, run_ahead
from .order import Step
from .rates import AudioFormat
from .settings import ClipSettings, Delivery
from .windows import Window, cut_window

# Besides those read ahead, two batches hold memory: the one being given out, and the last, which the caller still has.
_BATCHES_IN_USE = 2


@dataclass(frozen=True)
class _PendingBatch:
    """A step whose clips the threads are cutting."""

    step: Step
    video: torch.Tensor  # the threads decode into it
    windows: list[Future[Window]]


class BatchReader:
    """Reads the clips that steps ask for from the videos of `rows`, through a fetcher of those videos."""

    def __init__(
        self,
        fetcher: Fetcher,
        rows: pa.Table,
        settings: ClipSettings,
        audio: AudioFormat,
        delivery: Delivery,
        frame_size: int,
    ) -> None:
        self._fetcher = fetcher
        self._settings = settings
        self._audio = audio
        self._pin_memory = delivery.pin_memory
        self._mel_columns = usual_columns(rows, settings, audio)
        # Enough to give every thread a clip, and one more.
        self._batches_ahead = math.ceil(fetcher.threads / delivery.batch_size) + 1
        self._video_memory = VideoMemory(
            batch_size=delivery.batch_size,
            clip_shape=(settings.frames, frame_size, frame_size, 3),
            pinned=delivery.pin_memory,
            spares=self._batches_ahead + _BATCHES_IN_USE,
        )

    def read(self, steps: Iterable[Step]) -> Generator[tuple[Step, Batch], None, None]:
        """Yield each step with its batch, in order. Closing the generator drops the clips that have not begun."""
        with self._fetcher.pool() as pool:
            pending_batches = (self._start_batch(pool, step) for step in steps)
            for pending in run_ahead(pending_batches, self._batches_ahead):
                yield pending.step, self._finish_batch(pending)

    def _start_batch(self, pool: Executor, step: Step) -> _PendingBatch:
        video = self._video_memory.take(len(step.requests))
        cuts = [
            functools.partial(
                cut_window,
                settings=self._settings,
                audio=self._audio,
                track=request.track,
                clip=request.clip,
                draw=request.draw,
                decode_into=frames,
            )
            for request, frames in zip(step.requests, video.numpy(), strict=True)
        ]
        return _PendingBatch(step, video, self._fetcher.submit(pool, cuts, step.rows))

    def _finish_batch(self, pending: _PendingBatch) -> Batch:
        # Waiting for the last clip first wakes this thread once, not once per clip.
        windows = [future.result() for future in reversed(pending.windows)]
        windows.reverse()
        batch = collate(windows, rows=pending.step.rows, columns=self._mel_columns, video=pending.video)
        return pinned(batch) if self._pin_memory else batch
