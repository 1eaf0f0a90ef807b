"""Clips stacked into a batch, in few and steady shapes, so that a compiled model seldom compiles again."""

import math
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from ...pipeline.media.mel import HOP, N_MELS, SILENT_MEL
from .rates import AudioFormat
from .settings import ClipSettings
from .windows import Window

Batch = dict[str, Any]

_MULTIPLE = 8  # three poolings by two divide it


class VideoMemory:
    """Tensors to decode batches into. Fresh memory is slow to fill, so it is used again once a batch is let go."""

    def __init__(self, shape: tuple[int, ...], *, pinned: bool, spares: int) -> None:
        self._shape = shape
        self._pinned = pinned
        self._spare: deque[np.ndarray] = deque(maxlen=spares)

    def take(self, count: int) -> torch.Tensor:
        """uint8 [count, frames, size, size, 3], not cleared."""
        if self._pinned:  # torch keeps these for reuse itself
            return torch.empty((count, *self._shape[1:]), dtype=torch.uint8, pin_memory=True)
        whole = self._spare.pop() if self._spare else np.empty(self._shape, np.uint8)
        # The tensor's storage holds this view, so it lives until the last slice or array of the batch has gone.
        lent = whole[:count]
        weakref.finalize(lent, self._spare.append, whole)
        return torch.from_numpy(lent)


def usual_columns(rows: pa.Table, settings: ClipSettings, audio: AudioFormat) -> int:
    """A mel width that holds the clips of all but the slowest twentieth of these videos."""
    rates = audio.sample_rate or pc.fill_null(rows["sample_rate"], 0).to_numpy()
    spans_s = np.minimum(settings.span / rows["frame_rate"].to_numpy(), rows["duration_s"].to_numpy())
    return _rounded_up(round(np.quantile(spans_s * rates / HOP, 0.95, method="higher")))


def collate(windows: Sequence[Window], *, columns: int = _MULTIPLE, video: torch.Tensor | None = None) -> Batch:
    """Mels are padded to `columns` or, where one is longer, to the next width of a coarse ladder above it.

    `video` is the tensor that the windows were decoded into, if there is one.
    """
    while any(len(window.sound.mask) > columns for window in windows):
        columns = _rounded_up(columns * math.sqrt(2))
    video = torch.from_numpy(np.stack([window.video for window in windows])) if video is None else video
    count = len(windows)
    arrays = {
        name: np.array([getattr(window, name) for window in windows], np.int64)
        for name in ("track", "clip", "start_frame", "label", "video_fake", "audio_fake")
    }
    arrays["frame_mask"] = np.array([window.frame_mask for window in windows], bool).reshape(video.shape[:2])
    arrays["mel"] = np.full((count, N_MELS, columns), SILENT_MEL, np.float32)
    arrays["mel_mask"] = np.zeros((count, columns), bool)
    if any(window.sound.waveform is not None for window in windows):
        arrays["waveform"] = np.zeros((count, columns * HOP), np.float32)
    for position, sound in enumerate(window.sound for window in windows):
        arrays["mel"][position, :, : len(sound.mask)] = sound.mel
        arrays["mel_mask"][position, : len(sound.mask)] = sound.mask
        if sound.waveform is not None:
            arrays["waveform"][position, : len(sound.waveform)] = sound.waveform
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return {"key": [window.key for window in windows], "video": video, **tensors}


def pinned(batch: Batch) -> Batch:
    """The batch with every tensor in page-locked memory, from which a GPU copies while the host goes on."""
    return {name: value.pin_memory() if isinstance(value, torch.Tensor) else value for name, value in batch.items()}


def _rounded_up(columns: float) -> int:
    return max(1, math.ceil(columns / _MULTIPLE)) * _MULTIPLE
