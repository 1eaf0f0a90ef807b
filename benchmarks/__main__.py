"""Runs the speed benchmarks one after another, on a folder of videos or else on generated ones."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from avshards.pipeline.media.encoding import write_video
from tests.support.scenes import scene

# Each module, and its arguments; VIDEOS stands for the folder.
BENCHMARKS = {
    "preprocessing": ["VIDEOS"],
    "crops": ["VIDEOS"],
    "job": ["VIDEOS", "--count", "24"],
    "loader": ["VIDEOS"],
    "training_step": [],
    "video_kinds": ["VIDEOS"],
    "job_upkeep": [],
    "manifests": [],
    "audit": [],
    "commands": [],
    "chart": [],
}


def generate(folder: Path) -> Path:
    """Two 1080p clips of drawn faces, with a camera's noise so that they take time to decode."""
    random = np.random.default_rng(0)
    grain = random.integers(0, 6, (7, 1080, 1920, 1), np.uint8)
    for seed in (1, 2):
        frames = (scene(n, (seed, 900, 400, 260), width=1920, height=1080) // 2 + 60 + grain[n % 7] for n in range(150))
        sound = {"waveform": random.normal(0, 0.1, 5 * 48000), "sample_rate": 48000}
        write_video(folder / f"{seed}.mp4", frames, frame_rate=30, crf=23, **sound)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="?")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
    arguments = parser.parse_args()
    if arguments.videos and not arguments.videos.is_dir():
        parser.error(f"{arguments.videos} is not a folder")
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        videos = arguments.videos or generate(Path(scratch))
        for name in arguments.only:
            print(f"\n== {name}", flush=True)
            given = [videos if argument == "VIDEOS" else argument for argument in BENCHMARKS[name]]
            if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *given]).returncode:
                failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
