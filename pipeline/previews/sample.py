"""A stored sample as a video to play and a picture to look at."""

import io
import os
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from matplotlib.figure import Figure

from ...core.local_paths import printable
from ...core.storage import Location, Place
from ..media.encoding import write_video
from ..media.mel import HOP, N_MELS
from ..shards.cache import open_cache
from ..shards.sample_reader import SampleReader

_FRAMES_SHOWN = 10
_FRAMES_AT_ONCE = 100
_AAC_RATES = (7350, 8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 64000, 88200, 96000)


def show_sample(cache: Place, key: str, folder: str | os.PathLike[str], *, track: int = 0) -> tuple[Path, Path]:
    """Write `KEY.mp4` and `KEY.png` into `folder`, and return their paths. `key` may also be the video's path."""
    opened = open_cache(cache)
    by_path = opened.manifest["key"].filter(pc.equal(opened.manifest["path"], printable(key)))
    key = by_path[0].as_py() if len(by_path) else key
    video = Path(folder) / (f"{key}-track{track}.mp4" if track else f"{key}.mp4")
    picture = video.with_suffix(".png")
    with opened.reader(key, track=track) as (row, reader):
        Location.of(picture).write_bytes(_frames_over_mel(reader, track, row["duration_s"], row["sample_rate"]))
        _write_playable(video, reader, track, row["frame_rate"], row["sample_rate"])
    return video, picture


def _write_playable(path: Path, reader: SampleReader, track: int, frame_rate: float, sample_rate: int | None) -> None:
    numbers, odd = range(len(reader.times_s)), reader.crop_size % 2
    # Players want 4:2:0 chroma, which needs even sides.
    frames = (
        np.pad(frame, [(0, odd), (0, odd), (0, 0)], "edge")
        for start in numbers[::_FRAMES_AT_ONCE]
        for frame in reader.frames(numbers[start : start + _FRAMES_AT_ONCE], track=track)
    )
    write_video(
        path,
        frames,
        frame_rate=frame_rate,
        times_s=reader.times_s,
        waveform=reader.waveform(0, reader.num_samples) if sample_rate else None,
        sample_rate=sample_rate or 16000,
        audio_codec="aac" if sample_rate in _AAC_RATES else "flac",
    )


def _frames_over_mel(reader: SampleReader, track: int, duration_s: float, sample_rate: int | None) -> bytes:
    """A PNG in which both share one time axis: each frame is the one on screen in the middle of its slot."""
    middles_s = (np.arange(_FRAMES_SHOWN) + 0.5) * duration_s / _FRAMES_SHOWN
    numbers = np.searchsorted(reader.times_s, middles_s, "right") - 1
    figure = Figure(figsize=(13, 4.2))
    top = figure.add_axes((0.05, 0.62, 12 / 13, 1.2 / 4.2))
    bottom = figure.add_axes((0.05, 0.12, 12 / 13, 0.48), sharex=top)
    top.imshow(
        np.hstack(list(reader.frames(numbers.tolist(), track=track))), aspect="auto", extent=(0, duration_s, 0, 1)
    )
    top.set_title(f"{reader.key}, track {track}, {len(reader.times_s):,} frames", loc="left", fontsize=11)
    top.set_axis_off()
    if sample_rate:
        mel = reader.mel(0, reader.num_columns)
        start_s, end_s = (np.array([0, mel.shape[1]]) - 0.5) * HOP / sample_rate
        bottom.imshow(mel, origin="lower", aspect="auto", cmap="magma", extent=(start_s, end_s, 0, N_MELS))
    else:
        bottom.text(0.5, 0.5, "No audio", ha="center", transform=bottom.transAxes)
    bottom.set(xlim=(0, duration_s), ylim=(0, N_MELS), xlabel="Seconds", ylabel="Mel band")
    encoded = io.BytesIO()
    figure.savefig(encoded, format="png", dpi=100)
    return encoded.getvalue()
