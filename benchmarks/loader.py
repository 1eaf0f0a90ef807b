"""The loader on one core, from shard to batch with the mel, beside stock webdataset, PNG folders and cropped MP4s.

Also the bytes and requests of a window, the cost of latency, and memory on a large manifest.
Files are in the page cache.
"""

import argparse
import functools
import itertools
import multiprocessing
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import scipy.signal
import torch

from avshards.manifests.schema import key_for, with_columns
from avshards.manifests.store import read_manifest, write_manifest
from avshards.pipeline.media.decoding import decode_pictures
from avshards.pipeline.media.encoding import write_video
from avshards.pipeline.media.mel import log_mel
from avshards.pipeline.media.picture import Picture, upright_transform
from avshards.pipeline.media.sound import read_sound
from avshards.pipeline.settings import PreprocessSettings
from avshards.pipeline.shards.images import encode_image
from avshards.pipeline.toy.dataset import generate_dataset
from avshards.training import clip_loader
from tests.support.caches import write_cache
from tests.support.object_server import ObjectServer, pointed_at, serving

from . import loader_peers as peers
from .results import save

BATCH = 16
# Name, the rate of the stored sound, the model's rate.
CASES = (("stored mel", 16000, 16000), ("48 to 16 kHz", 48000, 16000), ("48 to 44.1 kHz", 48000, 44100))


def prepare(sources: list[Path], work: Path) -> None:
    """For each stored rate a cache, and a folder per video with its PNGs, MP4, mel and waveform."""
    videos: dict[int, list[dict[str, Any]]] = {rate: [] for _, rate, _ in CASES}
    for source in sources:
        with source.open("rb") as file:
            frames = np.stack([_centre(picture) for picture in itertools.islice(decode_pictures(file), 300)])
            sound = read_sound(file)
        if len(frames) <= peers.SPAN + peers.STEP or sound is None:
            continue
        clip = work / "clip.mp4"
        write_video(clip, frames, frame_rate=peers.FRAME_RATE, crf=23, codec_options={"g": "16"})
        for rate, listed in videos.items():
            waveform = scipy.signal.resample_poly(sound.waveform / 32768, rate, sound.sample_rate)
            waveform = np.resize(waveform, len(frames) * rate // peers.FRAME_RATE)
            folder = work / f"folders-{rate}" / str(len(listed))
            folder.mkdir(parents=True)
            shutil.copy(clip, folder / "video.mp4")
            np.save(folder / "mel.npy", log_mel(waveform, rate).astype(np.float16))
            np.save(folder / "waveform.npy", (waveform * 32767).astype(np.int16))
            for number, frame in enumerate(frames):
                cv2.imwrite(str(folder / f"{number}.png"), frame[..., ::-1])
            listed.append({"tracks": [frames], "waveform": waveform, "sample_rate": rate, "split": "train"})
    if not videos[16000]:
        raise SystemExit("No video has sound and more than 85 frames.")
    for rate, listed in videos.items():
        write_cache(work / f"cache-{rate}", listed, crop_size=224, image_format="jpeg")


def widened(cache: Path, target: Path, rows: int) -> Path:
    """A cache whose manifest lists the same samples again and again."""
    shutil.copytree(cache, target, copy_function=os.link)
    manifest = read_manifest(cache)
    paths = [f"part_{number % 50}/video_{number}.mp4" for number in range(rows)]
    people = [[f"corpus:{number % 977}", f"corpus:{number % 971}"] for number in range(rows)]
    manifest = manifest.take(np.arange(rows) % len(manifest))
    write_manifest(target, with_columns(manifest, path=paths, key=list(map(key_for, paths)), identities=people))
    return target


def clips_per_second(ways: dict[str, Callable[[], Iterable[Any]]], rounds: int) -> dict[str, float]:
    """The median of several rounds, in each of which every way takes a turn. Ours comes first."""
    speeds = np.zeros((rounds, len(ways)))
    for speed in speeds:
        for number, batches in enumerate(ways.values()):
            started = time.perf_counter()
            speed[number] = sum(len(batch["video"]) for batch in batches()) / (time.perf_counter() - started)
    ratio = np.median(speeds[:, 0] / speeds[:, 1 + np.median(speeds[:, 1:], axis=0).argmax()])
    return dict(zip(ways, np.median(speeds, axis=0), strict=True)) | {"ratio": ratio}


def speed(work: Path, own_rate: int, rate: int, *, clips: int, rounds: int, remote: bool) -> dict[str, float]:
    """On S3 the peer is webdataset alone, the one made for streaming. The MP4s have a keyframe every 16 frames."""
    cache, hear = work / f"cache-{own_rate}", peers.hearing(own_rate, rate)
    counts = read_manifest(cache)["num_frames"].to_pylist()
    repeats = -(-clips // len(counts))
    videos = [(work / f"folders-{own_rate}" / str(number), count) for number, count in enumerate(counts)] * repeats
    wide = widened(cache, work / f"wide-{own_rate}-{rate}-{int(remote)}", 3 * clips)
    place = f"s3://{wide.name}" if remote else str(wide)
    loader = clip_loader(place, split="train", batch_size=BATCH, workers=1, sample_rate=rate)
    shards = [f"{place}/shards/{shard.name}" for shard in sorted(wide.glob("shards/*.tar"))] * repeats
    list(map(len, loader))  # the first epoch also maps its memory
    ways = {"avshards": lambda: loader, "webdataset": lambda: peers.batched(peers.from_webdataset(shards, hear), BATCH)}
    if not remote:
        ways["PNG folders"] = lambda: peers.batched(peers.from_png_folders(videos[:clips], hear), BATCH)
        ways["cropped MP4s"] = lambda: peers.batched(peers.from_mp4s(videos[:BATCH], hear), BATCH)
    return clips_per_second(ways, rounds)


def traffic(work: Path) -> dict[str, float]:
    """A window's own bytes are its frames' files and its columns of the stored mel."""
    cache = work / "cache-16000"
    loader = clip_loader(cache, split="train", workers=1)
    list(loader)
    before = _proc("io", "rchar")
    (batch,) = loader
    read, own = _proc("io", "rchar") - before, 2 * 64 * int(batch["mel_mask"].sum())
    for row, start in zip(batch["row"].tolist(), batch["start_frame"].tolist(), strict=True):
        folder = work / "folders-16000" / Path(loader.rows["path"][row].as_py()).stem
        for number in range(start, start + peers.SPAN, peers.STEP):
            frame = cv2.imread(str(folder / f"{number}.png"), cv2.IMREAD_COLOR_RGB)
            own += len(encode_image(frame, PreprocessSettings()))
    with serving(work) as server:
        remote = clip_loader(f"s3://{cache.name}", split="train")
        server.requests.clear()
        list(remote)
    methods = [method for method, *_ in server.requests]
    return {
        "bytes_over_own": read / own,
        "requests_per_window": methods.count("GET") / len(remote.rows),
        "requests_to_open_a_shard": methods.count("HEAD") / len(remote.rows["shard"].unique()),
    }


def latency(work: Path, cores: set[int], *, clips: int, rounds: int) -> dict[str, float]:
    """Whole epochs, the wait for the first batch included."""
    wide = widened(work / "cache-16000", work / "remote", clips)

    def epoch(port: int) -> Iterator[Any]:
        with pointed_at(port):
            yield from clip_loader(f"s3://{wide.name}", split="train", batch_size=BATCH, workers=1)

    with server_on(cores, work, latency_ms=30) as slow, server_on(cores, work, latency_ms=0) as quick:
        figures = clips_per_second({"30 ms": lambda: epoch(slow), "0 ms": lambda: epoch(quick)}, rounds)
    figures["cost"] = 1 - figures.pop("ratio")
    return figures


@contextmanager
def server_on(cores: set[int], root: Path, *, latency_ms: int) -> Iterator[int]:
    """The port of an S3 endpoint in a process of its own."""
    here, there = multiprocessing.Pipe()
    server = multiprocessing.get_context("fork").Process(target=_serve, args=(root, latency_ms, cores, there))
    server.start()
    try:
        yield here.recv()
    finally:
        server.terminate()


def memory(cache: Path) -> dict[str, float]:
    """Run in a fresh process. Megabytes are counted from after the imports."""
    before, started = _proc("status", "VmRSS"), time.perf_counter()
    loader = clip_loader(cache, split="train", batch_size=BATCH, workers=4)
    figures = {"rows": len(loader.rows), "open_s": time.perf_counter() - started}
    figures["open_mb"] = (_proc("status", "VmRSS") - before) / 1024
    for _ in zip(range(10), loader, strict=False):
        pass
    return figures | {"peak_mb": (_proc("status", "VmHWM") - before) / 1024}


def _centre(picture: Picture) -> np.ndarray:
    side = min(picture.width, picture.height)
    return picture.cut(upright_transform((picture.width - side) / 2, (picture.height - side) / 2, side / 224), 224, 224)


def _serve(root: Path, latency_ms: int, cores: set[int], port: Connection) -> None:
    os.sched_setaffinity(0, cores)
    server = ObjectServer(root, latency_s=latency_ms / 1000)
    port.send(server.server_port)
    server.serve_forever()


def _proc(file: str, name: str) -> int:
    return int(Path("/proc/self", file).read_text().partition(f"{name}:")[2].split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="?", help="a folder of MP4s with sound; by default, generated ones")
    parser.add_argument("--clips", type=int, default=64, help="for each peer in a round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--remote-clips", type=int, default=960, help="in an epoch with added latency")
    parser.add_argument("--rows", type=int, default=120_000)
    arguments = parser.parse_args()
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        work, others = Path(scratch), cores - {min(cores)} or cores
        folder = arguments.videos or generate_dataset(work / "toy", people=2, seconds=6, cropped=True).parent
        prepare(sorted(folder.rglob("*.mp4"))[:8], work)
        timed = functools.partial(speed, work, clips=arguments.clips, rounds=arguments.rounds)
        figures = {name: timed(own_rate, rate, remote=False) for name, own_rate, rate in CASES}
        with server_on(others, work, latency_ms=0) as port, pointed_at(port):
            figures |= {f"S3, {name}": timed(own_rate, rate, remote=True) for name, own_rate, rate in CASES}
        figures["traffic"] = traffic(work)
        figures["latency"] = latency(work, others, clips=arguments.remote_clips, rounds=min(arguments.rounds, 3))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            figures["memory"] = fresh.submit(
                memory, widened(work / "cache-16000", work / "large", arguments.rows)
            ).result()
    print("Speeds are clips a second on one core.")
    for name, values in figures.items():
        print(f"{name:19}", "   ".join(f"{what} {value:.4g}" for what, value in values.items()))
    save("loader", {"videos": folder.name, **figures})


if __name__ == "__main__":
    main()
