"""Real epochs through `train`, from shards: the time of a step, and the share of it that goes on waiting for data."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import torch

from avshards.manifests.schema import with_columns
from avshards.manifests.store import write_manifest
from avshards.training import ComputeSettings, TrainSettings, train
from tests.support.caches import write_cache

_SAMPLES = 16
_FRAMES = 100


def grainy_frames(random: np.random.Generator, side: int) -> np.ndarray:
    """At 224 pixels each is a JPEG of about 20 kB, as the larger DFDC crops are, and takes as long to decode."""
    coarse = random.integers(40, 200, (_FRAMES, 10, 10, 3), np.uint8)
    smooth = np.stack([cv2.resize(frame, (side, side), interpolation=cv2.INTER_LINEAR) for frame in coarse])
    return smooth + random.integers(0, 4, (_FRAMES, side, side, 1), np.uint8)


def write_long_cache(folder: Path, *, train_videos: int, side: int) -> None:
    """Many rows share each stored sample, so that a cache for long epochs is quick to write."""
    random = np.random.default_rng(0)
    videos = [
        {"label": "fake" if number % 2 else "real", "tracks": [grainy_frames(random, side)]}
        for number in range(_SAMPLES)
    ]
    stored = write_cache(folder, videos, crop_size=side, image_format="jpeg")
    splits = ["train"] * train_videos + ["val"] * 2
    names = pa.array([f"video{number}" for number in range(len(splits))])
    rows = stored.take(np.arange(len(splits)) % _SAMPLES)
    write_manifest(folder, with_columns(rows, key=names, path=names, identity=names, split=splits))


def measure(device: torch.device, *, steps: int, batch_size: int, side: int) -> dict[str, float]:
    """Of the second epoch, since the first compiles. All settings of speed are the defaults."""
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch, "cache")
        write_long_cache(cache, train_videos=steps * batch_size, side=side)
        settings = TrainSettings(weights="none", epochs=2, batch_size=batch_size)
        compute = ComputeSettings(gpus=int(device.type == "cuda"))
        epoch = train(cache, Path(scratch, "run"), settings=settings, compute=compute, progress=True).history[-1]
    return {"steps": steps, "step_s": epoch.seconds / steps, "wait_share": epoch.data_wait_s / epoch.seconds}
