"""What the preprocessing benchmarks time on one video: our whole work, and decoding alone."""

from pathlib import Path

import av

from avshards.core.storage import Location
from avshards.manifests.paths import VIDEO_SUFFIXES
from avshards.pipeline import PreprocessSettings
from avshards.pipeline.shards.shard import write_shard
from avshards.pipeline.video import ProcessedVideo, process_video

from .timing import seconds


def videos_in(folder: Path) -> list[Path]:
    found = sorted(path for path in folder.rglob("*") if path.suffix.lower() in VIDEO_SUFFIXES)
    if not found:
        raise SystemExit(f"{folder} holds no videos.")
    return found


def decode_alone(video: Path) -> None:
    """The floor: the video stream on one thread, with no conversion and no sound."""
    with av.open(video) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for _ in container.decode(video=0):
            pass


def process(video: Path, **settings: object) -> ProcessedVideo:
    with video.open("rb") as file:
        return process_video(file, key="key", settings=PreprocessSettings(**settings))


def process_and_store(video: Path, scratch: Path) -> None:
    processed = process(video)
    if processed.sample:
        write_shard(Location.of(scratch / "shard.tar"), [(processed.row | {"key": "key"}, processed.sample.body)])


def beside_decoding(video: Path, scratch: Path, *, repeats: int) -> dict[str, float]:
    """The best of `repeats` for each, taken in turns."""
    pairs = [(seconds(decode_alone, video), seconds(process_and_store, video, scratch)) for _ in range(repeats)]
    return {"decoding_s": min(pair[0] for pair in pairs), "avshards_s": min(pair[1] for pair in pairs)}


def peak_memory_bytes(process: int | str = "self") -> int:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process}/status").read_text().splitlines())
    return int(status.get("VmHWM", "0").split()[0]) * 1024
