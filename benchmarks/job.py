"""The whole job through Ray: two workers against one, S3 against a local disk, and face crops against a bare loop.

Start-up is timed apart: it lasts from before Ray starts until every worker has processed one video.
One worker and two take turns twice, and the better run of each counts.
"""

import argparse
import os
import tempfile
import time
import uuid
from pathlib import Path

import av
import numpy as np
import psutil
from av.video.reformatter import VideoReformatter

from avshards.cli.terminal import print_table
from avshards.core.storage import Location
from avshards.pipeline import PreprocessSettings, preprocess
from avshards.pipeline.cluster.connection import ray_session
from avshards.pipeline.media.mel import log_mel
from avshards.pipeline.shards.images import encode_image

from .job_sources import write_list
from .one_video import peak_memory_bytes, videos_in
from .results import save
from .timing import seconds


def bare_loop(videos: list[Path], out: Path) -> None:
    """Decode, and write the JPEGs and the mel into one file per video: no checks, no index, no manifest."""
    out.mkdir()
    settings = PreprocessSettings()
    for number, video in enumerate(videos):
        with av.open(video) as container, (out / str(number)).open("wb") as file:
            container.streams.video[0].codec_context.thread_count = 1
            scaler, sound = VideoReformatter(), []
            for frame in container.decode(*container.streams.video[:1], *container.streams.audio[:1]):
                if isinstance(frame, av.VideoFrame):
                    rgb = scaler.reformat(frame, format="rgb24", threads=1).to_ndarray()
                    file.write(encode_image(np.ascontiguousarray(rgb), settings))
                else:
                    sound.append(frame.to_ndarray().mean(axis=0, dtype=np.float32))
            if sound:
                np.save(file, log_mel(np.concatenate(sound), container.streams.audio[0].rate).astype(np.float16))


def build(listed: Path, place: Location, first: Path, *, workers: int, cropped: bool) -> dict[str, float]:
    settings, started = PreprocessSettings(cropped=cropped), time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch, ray_session(workers=workers):
        preprocess(write_list(Path(scratch, "videos"), [first], workers), Path(scratch, "cache"), settings=settings)
        ready = time.perf_counter()
        summary = preprocess(listed, place / uuid.uuid4().hex, settings=settings)
        work_s = time.perf_counter() - ready
        memory = max(peak_memory_bytes(process.pid) for process in psutil.Process().children(recursive=True))
    assert summary.processed == len(summary.manifest)
    return {"start_up_s": ready - started, "work_s": work_s, "worker_gb": memory / 1e9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("--count", type=int, default=120, help="how many videos to make of them, by links")
    parser.add_argument("--cropped", action="store_true", help="also time the bare loop, and the job, on one core")
    parser.add_argument("--s3", help="an s3:// prefix: also time two workers that read and write there")
    arguments = parser.parse_args()
    videos = videos_in(arguments.videos)
    with tempfile.TemporaryDirectory() as scratch:
        listed, local = write_list(Path(scratch, "videos"), videos, arguments.count), Location.of(scratch)

        def run(workers: int, source: Path = listed, place: Location = local) -> dict[str, float]:
            return build(source, place, videos[0], workers=workers, cropped=arguments.cropped)

        turns = [{"one worker": run(1), "two workers": run(2)} for _ in range(2)]
        runs = {name: min((turn[name] for turn in turns), key=lambda ran: ran["work_s"]) for name in turns[0]}
        ratios = [("one worker", "two workers")]
        if arguments.s3:
            remote = Location.of(arguments.s3) / uuid.uuid4().hex
            for file in listed.parent.rglob("*.*"):
                (remote / file.relative_to(listed.parent).as_posix()).write_bytes(file.read_bytes())
            runs["two workers, S3"] = run(2, remote / listed.name, Location.of(arguments.s3))
            ratios.append(("two workers, S3", "two workers"))
        if arguments.cropped:
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            runs["all on one core"] = run(1)
            start_up_s = seconds(bare_loop, videos[:1], Path(scratch, "first"))
            work_s = seconds(bare_loop, videos_in(listed.parent), Path(scratch, "bare"))
            runs["bare loop"] = {"start_up_s": start_up_s, "work_s": work_s, "worker_gb": peak_memory_bytes() / 1e9}
            ratios.append(("all on one core", "bare loop"))

    print_table(
        ["run", "start-up, s", "work, s", "peak GB a worker"],
        [(n, *np.round([*r.values()], 2).tolist()) for n, r in runs.items()],
    )
    for one, other in ratios:
        work = runs[one]["work_s"] / runs[other]["work_s"]
        whole = np.divide(*(runs[name]["start_up_s"] + runs[name]["work_s"] for name in (one, other)))
        print(f"{one} / {other}: {work:.2f}; with start-up {whole:.2f}")
    save("job_cropped" if arguments.cropped else "job", {"videos": arguments.count, "runs": runs})


if __name__ == "__main__":
    main()
