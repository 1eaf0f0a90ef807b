"""A stored sample as a video to play, and as a picture of its frames above its mel spectrogram."""

import io
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...core.arrays import equals
from ...core.local_paths import printable
from ...core.storage import Location, Place
from ..media.encoding import write_video
from ..media.mel import HOP, N_MELS
from ..shards.cache import open_cache
from ..shards.sample_reader import SampleReader

# How many frames are decoded at a time, so that a long video need not fit in memory.
_FRAMES_PER_READ = 100
# AAC, which every player knows, has only these sample rates. Any other is written as FLAC.
_AAC_RATES = (7350, 8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 64000, 88200, 96000)
# `write_video` takes a sample rate even for a video without sound.
_UNUSED_SAMPLE_RATE = 16000

_FRAMES_SHOWN = 10
_FIGURE_WIDTH_IN = 13
_FIGURE_HEIGHT_IN = 4.2
_PLOT_WIDTH_IN = 12
# This height makes each frame square.
_FRAMES_HEIGHT_IN = _PLOT_WIDTH_IN / _FRAMES_SHOWN
# Left, bottom, width and height, as shares of the figure.
_FRAMES_AREA = (0.05, 0.62, _PLOT_WIDTH_IN / _FIGURE_WIDTH_IN, _FRAMES_HEIGHT_IN / _FIGURE_HEIGHT_IN)
_MEL_AREA = (0.05, 0.12, _PLOT_WIDTH_IN / _FIGURE_WIDTH_IN, 0.48)


def show_sample(cache: Place, key: str, folder: str | os.PathLike[str], *, track: int = 0) -> tuple[Path, Path]:
    """Write one sample into `folder` as `KEY.mp4` and `KEY.png`.

    Args:
        cache: A folder or an `s3://` prefix.
        key: The video's key, or its path as the manifest has it.
        folder: A local folder.
        track: Which face to show. Any but the main one, 0, is named in the files, as in `KEY-track1.mp4`.

    Returns:
        The paths of the video and of the picture.

    Raises:
        AvshardsError: If the cache has no such sample or track.
    """
    opened = open_cache(cache)
    key = _key_of(key, opened.manifest)
    name = f"{key}-track{track}" if track else key
    video = Path(folder) / f"{name}.mp4"
    picture = video.with_suffix(".png")
    with opened.reader(key, track=track) as (row, reader):
        png = _frames_over_mel(reader, track, row["duration_s"], row["sample_rate"])
        Location.of(picture).write_bytes(png)
        _write_playable(video, reader, track, row["frame_rate"], row["sample_rate"])
    return video, picture


def _key_of(key_or_path: str, manifest: pa.Table) -> str:
    has_path = equals(manifest["path"], printable(key_or_path))
    keys = manifest["key"].filter(has_path).to_pylist()
    return keys[0] if keys else key_or_path


def _write_playable(path: Path, reader: SampleReader, track: int, frame_rate: float, sample_rate: int | None) -> None:
    waveform = reader.waveform(0, reader.num_samples) if sample_rate else None
    write_video(
        path,
        _even_sided_frames(reader, track),
        frame_rate=frame_rate,
        times_s=reader.times_s,
        waveform=waveform,
        sample_rate=sample_rate or _UNUSED_SAMPLE_RATE,
        audio_codec="aac" if sample_rate in _AAC_RATES else "flac",
    )


def _even_sided_frames(reader: SampleReader, track: int) -> Iterator[np.ndarray]:
    """Every frame of a track, with its last row and column repeated if need be: players want 4:2:0 chroma."""
    extra_px = reader.crop_size % 2
    padding = [(0, extra_px), (0, extra_px), (0, 0)]
    num_frames = len(reader.times_s)
    for start in range(0, num_frames, _FRAMES_PER_READ):
        stop = min(start + _FRAMES_PER_READ, num_frames)
        for frame in reader.frames(range(start, stop), track=track):
            yield np.pad(frame, padding, "edge")


def _frames_over_mel(reader: SampleReader, track: int, duration_s: float, sample_rate: int | None) -> bytes:
    """A PNG in which the frames and the spectrogram share one time axis."""
    figure = Figure(figsize=(_FIGURE_WIDTH_IN, _FIGURE_HEIGHT_IN))
    frame_axes = figure.add_axes(_FRAMES_AREA)
    mel_axes = figure.add_axes(_MEL_AREA, sharex=frame_axes)
    _draw_frames(frame_axes, reader, track, duration_s)
    if sample_rate:
        _draw_mel(mel_axes, reader, sample_rate)
    else:
        mel_axes.text(0.5, 0.5, "No audio", ha="center", transform=mel_axes.transAxes)
    mel_axes.set(xlim=(0, duration_s), ylim=(0, N_MELS), xlabel="Seconds", ylabel="Mel band")
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100)
    return png.getvalue()


def _draw_frames(axes: Axes, reader: SampleReader, track: int, duration_s: float) -> None:
    """Divide the time into equal slots, and show the frame that is on screen in the middle of each."""
    middles_s = (np.arange(_FRAMES_SHOWN) + 0.5) * duration_s / _FRAMES_SHOWN
    numbers = np.searchsorted(reader.times_s, middles_s, "right") - 1
    frames = reader.frames(numbers.tolist(), track=track)
    axes.imshow(np.hstack(list(frames)), aspect="auto", extent=(0, duration_s, 0, 1))
    axes.set_title(f"{reader.key}, track {track}, {len(reader.times_s):,} frames", loc="left", fontsize=11)
    axes.set_axis_off()


def _draw_mel(axes: Axes, reader: SampleReader, sample_rate: int) -> None:
    mel = reader.mel(0, reader.num_columns)
    # A column is centred on its time, so the image starts half a column before 0.
    start_s = -0.5 * HOP / sample_rate
    end_s = (mel.shape[1] - 0.5) * HOP / sample_rate
    axes.imshow(mel, origin="lower", aspect="auto", cmap="magma", extent=(start_s, end_s, 0, N_MELS))
