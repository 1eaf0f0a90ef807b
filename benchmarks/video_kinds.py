"""Time against decoding alone, and memory, on other kinds of video, made from the first landscape video of a folder."""

import argparse
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from avshards.cli.terminal import print_table
from avshards.pipeline.media.decoding import decode_pictures
from avshards.pipeline.media.encoding import write_video
from avshards.pipeline.media.sound import read_sound
from avshards.pipeline.video import set_up_worker
from tests.support.scenes import process as stored_from

from .one_video import beside_decoding, peak_memory_bytes, process, videos_in
from .results import save

_LONG_S = 600


def make_kinds(folder: Path, work: Path) -> None:
    source, stored = next(
        (video, stored)
        for video in videos_in(folder)
        if (stored := stored_from(video)).reader and stored.row["width"] > stored.row["height"]
    )
    width, height = stored.row["width"], stored.row["height"]
    boxes = stored.geometry("face_boxes")
    left, top = np.maximum(np.nanmin(boxes[:, :2], axis=0) - 20, 0).astype(int)
    right, bottom = (np.nanmax(boxes[:, 2:], axis=0) + 20).astype(int)
    start = int(np.clip((left + right) // 2 - width // 4, 0, width // 2))

    def twice(frame: np.ndarray) -> np.ndarray:
        half = frame[:, start : start + width // 2]
        return np.hstack([half, half[:, ::-1]])

    def covered(frame: np.ndarray) -> np.ndarray:
        return cv2.rectangle(frame.copy(), (left, top), (right, bottom), (120, 120, 120), -1)

    def write(name: str, lines: int, change: Callable[[np.ndarray], np.ndarray] = np.asarray, **options: Any) -> None:
        with source.open("rb") as file:
            if sound := read_sound(file):
                options |= {"waveform": sound.waveform / 32768, "sample_rate": sound.sample_rate}
            size = (round(lines * width / height / 2) * 2, lines)
            frames = (cv2.resize(change(picture.to_rgb()), size) for picture in decode_pictures(file))
            write_video(work / f"{name}.mp4", frames, frame_rate=stored.row["frame_rate"], crf=20, **options)

    write("720p", 720)
    write("1080p two faces", 1080, twice)
    write("1080p no face", 1080, covered)
    write("1080p HEVC", 1080, codec="libx265")
    write("4K", 2160)
    repeat(work / "720p.mp4", work / "720p ten minutes.mp4", stored.row["duration_s"])


def repeat(clip: Path, out: Path, duration_s: float) -> None:
    """Copy the clip's packets again and again, up to ten minutes."""
    with av.open(clip) as first, av.open(out, "w") as copy:
        streams = [copy.add_stream_from_template(stream) for stream in first.streams]
        for start_s in np.arange(0, _LONG_S - 1, duration_s + 0.05):
            with av.open(clip) as source:
                for packet in filter(lambda packet: packet.size, source.demux()):
                    shift = round(start_s / packet.time_base)
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = streams[packet.stream.index]
                    copy.mux(packet)


def measure(video: Path, warm_up: Path) -> dict[str, Any]:
    set_up_worker()
    process(warm_up)
    with tempfile.TemporaryDirectory() as scratch:
        figures = beside_decoding(video, Path(scratch), repeats=1 if "minutes" in video.name else 3)
    return figures | {"ratio": figures["avshards_s"] / figures["decoding_s"], "memory_gb": peak_memory_bytes() / 1e9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder in which the made videos are kept between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = arguments.keep or Path(scratch)
        if not any(work.glob("*minutes.mp4")):
            make_kinds(arguments.videos, work)
        # A process for each, so that its peak memory is its own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            rows = {video.stem: pool.submit(measure, video, work / "720p.mp4").result() for video in videos_in(work)}
    print_table(
        ["kind", *rows["720p"]], ([kind, *(round(value, 2) for value in row.values())] for kind, row in rows.items())
    )
    save("video_kinds", {"kinds": rows})


if __name__ == "__main__":
    main()
