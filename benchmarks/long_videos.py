"""The peak memory of each command on one video of four faces, at several lengths. Linux only."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import psutil
import safetensors.torch

from avshards.cli.terminal import print_table
from avshards.core.storage import Location
from avshards.manifests.store import read_manifest
from avshards.pipeline import PreprocessSettings
from avshards.pipeline.media.encoding import write_video
from avshards.training import ClipSettings, TrainSettings, load_run
from avshards.training.runs import MODEL_FILE, write_record
from tests.support.runs import FLAGS, write_labelled
from tests.support.scenes import delayed, scene

from .results import save
from .timing import command

FRAME_RATE = 25
SAMPLE_RATE = 48000
LOOP_S = 8  # a whole number of AAC packets
PEOPLE = [(1, 110, 70, 70), (2, 370, 70, 70), (3, 110, 250, 70), (4, 370, 250, 70)]
SAMPLING_S = 0.02


def write_loop(path: Path) -> Path:
    frames = (scene(number, *PEOPLE, width=480, height=360) for number in range(LOOP_S * FRAME_RATE))
    stereo = np.random.default_rng(0).normal(0, 0.1, (2, LOOP_S * SAMPLE_RATE))
    write_video(path, frames, frame_rate=FRAME_RATE, waveform=stereo, sample_rate=SAMPLE_RATE)
    return path


def write_repeated(loop: Path, out: Path, *, minutes: float) -> None:
    """The loop's packets over and over, without encoding."""
    with av.open(out, "w") as copy:
        with av.open(loop) as source:
            streams = [copy.add_stream_from_template(stream) for stream in source.streams]
        for turn in range(round(minutes * 60 / LOOP_S)):
            with av.open(loop) as source:
                for packet in source.demux():
                    is_priming = packet.stream.type == "audio" and (packet.pts or 0) < 0
                    if packet.size and not is_priming:
                        delayed(packet, turn * LOOP_S).stream = streams[packet.stream.index]
                        copy.mux(packet)


def write_full_size_run(folder: Path) -> Path:
    """A run of the default model, clips and crops. Its weights are untrained, which costs the same memory."""
    path = folder / "run"
    command("train", write_labelled(folder / "labelled"), "--out", path, "--epochs", 1, *FLAGS)
    defaults = {"settings": TrainSettings(), "clips": ClipSettings(), "preprocessing": PreprocessSettings()}
    record = replace(load_run(path).record, **defaults)
    write_record(Location.of(path), record)
    safetensors.torch.save_file(record.new_model().state_dict(), path / MODEL_FILE)
    return path


def peaks(*arguments: object) -> dict[str, float]:
    """Run `avshards`. Private memory is the resident memory that is no file's and not shared: Linux's RssAnon."""
    started = time.perf_counter()
    own_bytes = worker_bytes = resident_bytes = 0
    process = psutil.Popen([sys.executable, "-m", "avshards.cli", *map(str, arguments)], stdout=subprocess.DEVNULL)
    family, listed = [process], started
    while process.poll() is None:
        if time.perf_counter() - listed > 1:
            family = [process, *process.children(recursive=True)]
            listed = time.perf_counter()
        for member in family:
            with suppress(psutil.NoSuchProcess):
                memory = member.memory_info()
                resident_bytes = max(resident_bytes, memory.rss)
                if member is process:
                    own_bytes = max(own_bytes, memory.rss - memory.shared)
                else:
                    worker_bytes = max(worker_bytes, memory.rss - memory.shared)
        time.sleep(SAMPLING_S)
    if process.returncode:
        sys.exit(f"avshards {arguments[0]} ended with status {process.returncode}.")
    return {
        "own_private_gb": round(own_bytes / 1e9, 2),
        "worker_private_gb": round(worker_bytes / 1e9, 2),
        "largest_resident_gb": round(resident_bytes / 1e9, 2),
        "seconds": round(time.perf_counter() - started),
    }


def measure(folder: Path, loop: Path, run: Path, minutes: float, s3: str | None) -> dict[str, dict[str, float]]:
    video = folder / "long.mp4"
    videos = folder / "videos.csv"
    stored = Location.of(s3 or folder) / f"{minutes:g}-minutes"
    cache = stored / "cache"
    write_repeated(loop, video, minutes=minutes)
    figures: dict[str, dict[str, float]] = {}

    def step(name: str, *arguments: object) -> None:
        figures[name] = peaks(*arguments)
        print(f"{minutes:g} minutes, {name}: {figures[name]}", flush=True)

    videos.write_text("path,label,identity,split\nlong.mp4,real,a,train\n")
    step("preprocess", "preprocess", videos, cache, "--workers", 1)
    (row,) = read_manifest(cache).select(["num_tracks", "num_frames", "source_bytes", "sample_bytes"]).to_pylist()
    if row["num_tracks"] != len(PEOPLE):
        sys.exit(f"The sample has {row['num_tracks']} tracks, and the video {len(PEOPLE)} faces.")
    print(row, flush=True)
    step("verify", "verify", cache)
    videos.write_text("path,label,identity,split\nlong.mp4,fake,a,train\n")
    step("relabel", "preprocess", videos, cache, "--workers", 1)
    step("export", "export", cache, stored / "export")
    step("predict", "predict", run, video, "--no-gpu")
    return figures | {"sample": row}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, nargs="+", default=[2, 20, 60])
    parser.add_argument("--s3", metavar="PREFIX", help="an empty place for the caches and exports, which stay there")
    arguments = parser.parse_args()
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        loop = write_loop(Path(scratch) / "loop.mp4")
        run = write_full_size_run(Path(scratch))
        for minutes in arguments.minutes:
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                figures[f"{minutes:g}"] = measure(Path(folder), loop, run, minutes, arguments.s3)
    rows = [
        (minutes, name, *peak.values())
        for minutes, steps in figures.items()
        for name, peak in steps.items()
        if name != "sample"
    ]
    print_table(["minutes", "step", "its private GB", "a worker's private GB", "resident GB", "seconds"], rows)
    save("long_videos_s3" if arguments.s3 else "long_videos", {"minutes": figures})


if __name__ == "__main__":
    main()
