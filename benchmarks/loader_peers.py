"""Other ways to load the same clips, each as fast as its format allows: only the window's frames are converted."""

import io
import json
import random
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import av
import cv2
import numpy as np
import simplejpeg
import torch
import torchaudio
import webdataset

from avshards.core.storage import Location

FRAMES, STEP, FRAME_RATE = 16, 5, 25
SPAN = FRAMES * STEP

Clip = tuple[list[np.ndarray], torch.Tensor]
# From a function that loads "mel" or "waveform", and the clip's first frame, to its mel.
Hearing = Callable[[Callable[[str], np.ndarray], int], torch.Tensor]


def hearing(own_rate: int, rate: int) -> Hearing:
    """Slices a stored mel or, for another rate, puts the window's waveform through torchaudio."""
    resample = torchaudio.transforms.Resample(own_rate, rate)
    with warnings.catch_warnings(action="ignore"):
        spectrogram = torchaudio.transforms.MelSpectrogram(rate, 321, hop_length=160, n_mels=64)

    def hear(load: Callable[[str], np.ndarray], start: int) -> torch.Tensor:
        name, per_frame = (
            ("mel", rate // 160 // FRAME_RATE) if rate == own_rate else ("waveform", own_rate // FRAME_RATE)
        )
        window = torch.from_numpy(load(name)[..., start * per_frame : (start + SPAN) * per_frame].astype(np.float32))
        return window if name == "mel" else (spectrogram(resample(window / 32768)) + 1.2e-7).log()

    return hear


def from_webdataset(shards: list[str], hear: Hearing) -> Iterator[Clip]:
    # webdataset has no s3:// of its own. It gets our client, which then fetches a shard in few, large requests.
    webdataset.gopen_schemes["s3"] = lambda url, *_, **__: io.BufferedReader(Location(url).open(), 8 * 2**20)
    for sample in webdataset.WebDataset(shards, shardshuffle=False):
        json.loads(sample["json"])
        names = sorted(name for name in sample if name.startswith("face0."))
        start = _start(len(names))
        frames = [simplejpeg.decode_jpeg(sample[name]) for name in names[start : start + SPAN : STEP]]
        yield frames, hear(lambda name, sample=sample: np.load(io.BytesIO(sample[f"{name}.npy"])), start)


def from_png_folders(videos: list[tuple[Path, int]], hear: Hearing) -> Iterator[Clip]:
    for folder, count in videos:
        start = _start(count)
        numbers = range(start, start + SPAN, STEP)
        frames = [cv2.imread(str(folder / f"{number}.png"), cv2.IMREAD_COLOR_RGB) for number in numbers]
        yield frames, hear(lambda name, folder=folder: np.load(folder / f"{name}.npy"), start)


def from_mp4s(videos: list[tuple[Path, int]], hear: Hearing) -> Iterator[Clip]:
    for folder, count in videos:
        start, frames = _start(count), []
        converter = av.video.reformatter.VideoReformatter()
        with av.open(folder / "video.mp4") as container:
            stream = container.streams.video[0]
            stream.thread_count = 1
            origin = stream.start_time or 0
            container.seek(origin + round(start / stream.average_rate / stream.time_base), stream=stream)
            for frame in container.decode(stream):
                if round((frame.pts - origin) * stream.time_base * stream.average_rate) >= start + len(frames) * STEP:
                    frames.append(converter.reformat(frame, format="rgb24", threads=1).to_ndarray())
                if len(frames) == FRAMES:
                    break
        yield frames, hear(lambda name, folder=folder: np.load(folder / f"{name}.npy"), start)


def batched(clips: Iterator[Clip], batch_size: int) -> Iterator[dict[str, torch.Tensor]]:
    while batch := [clip for _, clip in zip(range(batch_size), clips, strict=False)]:
        video = np.stack([frame for frames, _ in batch for frame in frames])
        yield {
            "video": torch.from_numpy(video).unflatten(0, (len(batch), FRAMES)),
            "mel": torch.stack([mel for _, mel in batch]),
        }


def _start(count: int) -> int:
    return random.randrange(count - SPAN - STEP)
