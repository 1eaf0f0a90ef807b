"""Clips stacked into a batch, in few and steady shapes, so that a compiled model seldom compiles again."""

import math
import weakref
from collections import deque
from collections.abc import Sequence
from typing import NotRequired, TypedDict, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from ...pipeline.media.mel import HOP, N_MELS, SILENT_MEL
from .rates import AudioFormat
from .settings import ClipSettings
from .windows import Window

# A mel's width is a multiple of this, so that three poolings by two divide it.
_COLUMN_MULTIPLE = 8
# The share of videos whose clips fit the usual width. A few very slow videos must not widen every batch.
_USUAL_SHARE = 0.95
# A batch with a longer clip widens by this factor until it fits, so that there are only two widths to each doubling.
_WIDENING = math.sqrt(2)


class Batch(TypedDict):
    """B clips, as a `ClipLoader` gives them. It is a plain dict. Labels are 1 for fake, 0 for real, -1 for unknown."""

    key: list[str]  # [B], the video of each clip
    video: torch.Tensor  # uint8 RGB [B, frames, size, size, 3]; black where masked
    track: torch.Tensor  # int64 [B], which face; 0 is the main one
    clip: torch.Tensor  # int64 [B], which of that face's clips
    start_frame: torch.Tensor  # int64 [B], where in the video the clip starts
    label: torch.Tensor  # int64 [B]
    video_fake: torch.Tensor  # int64 [B], the label of the picture
    audio_fake: torch.Tensor  # int64 [B], the label of the sound
    frame_mask: torch.Tensor  # bool [B, frames]: the frame exists and shows the face
    mel: torch.Tensor  # float32 [B, 64, columns], the log-mel, not normalised; that of silence where masked
    mel_mask: torch.Tensor  # bool [B, columns]: the video has sound there
    waveform: NotRequired[torch.Tensor]  # float32 [B, 160 columns], with `waveform=True`
    row: torch.Tensor  # int64 [B], the video's row in `loader.rows`


class VideoMemory:
    """Tensors to decode batches into. Fresh memory is slow to fill, so it is used again once a batch is let go.

    Args:
        batch_size: The most clips in a batch.
        clip_shape: (frames, size, size, 3).
        pinned: Give page-locked memory.
        spares: How many batches' worth of unused memory to keep.
    """

    def __init__(self, *, batch_size: int, clip_shape: tuple[int, ...], pinned: bool, spares: int) -> None:
        self._batch_size = batch_size
        self._clip_shape = clip_shape
        self._pinned = pinned
        self._spares: deque[np.ndarray] = deque(maxlen=spares)

    def take(self, count: int) -> torch.Tensor:
        """A uint8 tensor for `count` clips, which is not cleared."""
        if self._pinned:  # torch keeps these for reuse itself
            return torch.empty((count, *self._clip_shape), dtype=torch.uint8, pin_memory=True)
        whole = self._spares.pop() if self._spares else np.empty((self._batch_size, *self._clip_shape), np.uint8)
        # The tensor's storage holds this view, so it lives until the last slice or array of the batch has gone.
        view = whole[:count]
        weakref.finalize(view, self._spares.append, whole)
        return torch.from_numpy(view)


def usual_columns(rows: pa.Table, settings: ClipSettings, audio: AudioFormat) -> int:
    """A mel width that holds the clips of nearly all these videos."""
    sample_rates = audio.sample_rate or pc.fill_null(rows["sample_rate"], 0).to_numpy()
    whole_clips_s = settings.span / rows["frame_rate"].to_numpy()
    clips_s = np.minimum(whole_clips_s, rows["duration_s"].to_numpy())
    columns_by_video = clips_s * sample_rates / HOP
    return _valid_width(round(np.quantile(columns_by_video, _USUAL_SHARE, method="higher")))


def collate(
    windows: Sequence[Window],
    *,
    rows: np.ndarray | None = None,
    columns: int = _COLUMN_MULTIPLE,
    video: torch.Tensor | None = None,
) -> Batch:
    """Stack clips into a batch.

    Args:
        windows: The clips. There may be none if `video` is given.
        rows: int [clips], the row of each one's video. By default all are of one video, which counts as row 0.
        columns: The width that mels are padded to. It grows in coarse steps until the longest fits.
        video: The tensor that the frames were decoded into, if there is one. Otherwise they are copied.

    Returns:
        The batch, with a `waveform` if the clips have one.
    """
    if rows is None:
        rows = np.zeros(len(windows), np.int64)
    if video is None:
        video = torch.from_numpy(np.stack([window.video for window in windows]))
    # The shape is spelt out for a batch without clips.
    frame_mask = np.array([window.frame_mask for window in windows], bool).reshape(video.shape[:2])

    sounds = [window.sound for window in windows]
    while any(len(sound.mask) > columns for sound in sounds):
        columns = _valid_width(columns * _WIDENING)
    batch = Batch(
        key=[window.key for window in windows],
        video=video,
        track=_integers([window.track for window in windows]),
        clip=_integers([window.clip for window in windows]),
        start_frame=_integers([window.start_frame for window in windows]),
        label=_integers([window.labels.overall for window in windows]),
        video_fake=_integers([window.labels.video for window in windows]),
        audio_fake=_integers([window.labels.audio for window in windows]),
        frame_mask=torch.from_numpy(frame_mask),
        mel=_padded([sound.mel for sound in sounds], (N_MELS, columns), SILENT_MEL, np.float32),
        mel_mask=_padded([sound.mask for sound in sounds], (columns,), False, bool),
        row=_integers(rows),
    )
    waveforms = [sound.waveform for sound in sounds if sound.waveform is not None]
    if waveforms:
        batch["waveform"] = _padded(waveforms, (columns * HOP,), 0, np.float32)
    return batch


def pinned(batch: Batch) -> Batch:
    """The batch with every tensor in page-locked memory, from which a GPU copies while the host goes on."""
    tensors = {name: value.pin_memory() for name, value in batch.items() if isinstance(value, torch.Tensor)}
    return cast(Batch, {**batch, **tensors})


def _integers(values: Sequence[int] | np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(values, np.int64))


def _padded(arrays: Sequence[np.ndarray], shape: tuple[int, ...], filler: float, dtype: type) -> torch.Tensor:
    """Stack arrays as [len(arrays), *shape], with `filler` after the end of each one's last axis."""
    stacked: np.ndarray = np.full((len(arrays), *shape), filler, dtype)
    for position, array in enumerate(arrays):
        stacked[position, ..., : array.shape[-1]] = array
    return torch.from_numpy(stacked)


def _valid_width(columns: float) -> int:
    """The least positive multiple of `_COLUMN_MULTIPLE` that holds `columns`."""
    return max(1, math.ceil(columns / _COLUMN_MULTIPLE)) * _COLUMN_MULTIPLE
