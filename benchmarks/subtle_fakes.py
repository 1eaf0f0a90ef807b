"""Short real clips and subtle fakes of them, made from a cache of real talking videos.

As in FakeAVCeleb, a real clip starts in mid-speech, and a forged voice starts with silence. Reals and fakes pass
through the same encoder at the same settings.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import torchaudio

from avshards.pipeline import Sample, open_cache
from avshards.pipeline.media.encoding import write_video

RATE = 16000
FRAME_RATE = 25
SAMPLES_PER_FRAME = RATE // FRAME_RATE
CLIP_FRAMES = 40
SILENCE_S = (0.03, 0.12)


@dataclass(frozen=True)
class Forgery:
    name: str
    voice: bool = False
    mouth_gains: tuple[float, float, float] | None = None  # of red, green and blue; None leaves the mouth alone


def write_clips(crops: Path, folder: Path, forgeries: Sequence[Forgery], *, per_video: int) -> list[dict[str, Any]]:
    """Write up to `per_video` reals from each real video with a face and sound, and a fake of each; return their rows.

    The forgeries take turns.
    """
    cache, rows = open_cache(crops), []
    random = np.random.default_rng(0)
    torch.manual_seed(0)
    for video in cache.manifest.to_pylist():
        if video["status"] != "ok" or not video["sample_rate"] or video["label"] == "fake":
            continue
        person = video["identity"] or video["face_group"] or video["key"]
        for number, (frames, mouths, waveform) in enumerate(_excerpts(cache.read(video["key"]), per_video)):
            for forgery in (Forgery("real"), forgeries[number % len(forgeries)]):
                pictures = redraw_mouth(frames, mouths, forgery.mouth_gains) if forgery.mouth_gains else frames
                sound = resynthesise(waveform) if forgery.voice else waveform
                if forgery.voice:
                    sound[: round(random.uniform(*SILENCE_S) * RATE)] = 0
                path = f"{video['key']}/{number}-{forgery.name}.mp4"
                write_video(folder / path, pictures, frame_rate=FRAME_RATE, waveform=sound, sample_rate=RATE)
                flags = {"video_fake": bool(forgery.mouth_gains), "audio_fake": forgery.voice}
                method = forgery.name if any(flags.values()) else None
                labels = {"label": "fake" if method else "real", "method": method}
                rows.append({"path": path, "identity": person} | labels | flags)
    return rows


def resynthesise(waveform: np.ndarray) -> np.ndarray:
    """Through an 80-band mel spectrogram and back by Griffin-Lim, as a simple vocoder would, at the same loudness."""
    framing = {"n_fft": 800, "hop_length": 200, "power": 1}
    analysis = torchaudio.transforms.MelSpectrogram(RATE, n_mels=80, **framing)
    magnitudes = (torch.linalg.pinv(analysis.mel_scale.fb.T) @ analysis(torch.from_numpy(waveform))).clamp(min=0)
    voice = torchaudio.transforms.GriffinLim(n_iter=16, length=len(waveform), **framing)(magnitudes).numpy()
    return (voice * waveform.std() / voice.std()).clip(-1, 1)


def redraw_mouth(frames: np.ndarray, mouths: np.ndarray, gains: tuple[float, float, float]) -> np.ndarray:
    """Blend in the mouth of five frames earlier at a third of the resolution, as a lip-sync model leaves it."""
    size = frames.shape[1]
    ys, xs = np.mgrid[:size, :size] / size
    redrawn = np.empty_like(frames)
    for number, (x, y) in enumerate(mouths / size):
        coarse = cv2.resize(frames[max(0, number - 5)], (size // 3, size // 3), interpolation=cv2.INTER_AREA)
        coarse = cv2.transform(coarse, np.diag(np.array(gains, float)))
        weight = np.clip(3 * (1 - np.hypot((xs - x) / 0.22, (ys - y) / 0.15)), 0, 1).astype(np.float32)
        redrawn[number] = cv2.blendLinear(cv2.resize(coarse, (size, size)), frames[number], weight, 1 - weight)
    return redrawn


def _excerpts(sample: Sample, count: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Frames at 25 a second, the mouth's centre in each, and the sound, from evenly spread starts in loud speech."""
    waveform = torchaudio.functional.resample(torch.from_numpy(sample.waveform), sample.sample_rate, RATE).numpy()
    length = min(len(waveform) // SAMPLES_PER_FRAME, int(sample.times_s[-1] * FRAME_RATE))
    shown = np.searchsorted(sample.times_s, (np.arange(length) + 0.5) / FRAME_RATE) - 1
    sound = waveform[: length * SAMPLES_PER_FRAME].reshape(length, 2, SAMPLES_PER_FRAME // 2)
    loudness = sound.std(axis=2)
    starts = [
        start
        for start in range(length - CLIP_FRAMES)
        if sample.visible[shown[start : start + CLIP_FRAMES]].all()
        and loudness[start, 0] > 0.25 * loudness[start : start + CLIP_FRAMES].max()
    ]
    for position in np.linspace(0, len(starts) - 1, min(count, len(starts))).round().astype(int):
        span = slice(starts[position], starts[position] + CLIP_FRAMES)
        to_frame, mouths = sample.crop_transforms[shown[span]], sample.landmarks[shown[span], 3:].mean(axis=1)
        in_crop = np.linalg.solve(to_frame[:, :, :2], (mouths - to_frame[:, :, 2])[..., None])[..., 0]
        yield sample.frames[shown[span]], in_crop, sound[span].ravel()
