"""`predict`: raw videos through the preprocessing, the clips and the scoring that a cache would give them."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, cast

import joblib
import pyarrow as pa
import torch
from pyarrow import fs
from tqdm import tqdm

from ...core.errors import AvshardsError
from ...core.local_paths import is_utf8, printable
from ...core.memory import returning_freed_memory
from ...core.storage import Location, Place
from ...core.torch_addons import load_addon
from ...manifests.datasets.listing import NOT_UTF8, list_files
from ...pipeline.media.decoding import RefusedVideoError, open_container, video_stream
from ...pipeline.settings import PreprocessSettings
from ...pipeline.shards.sample_reader import read_packed
from ...pipeline.shards.shard import is_long
from ...pipeline.video import ProcessedVideo, process_video
from ..devices import CPU, has_gpu, usable_gpu
from ..loader.batches import collate
from ..loader.windows import Window, cut_windows
from ..process_state import restoring_process_state
from ..runs import Run, RunRecord, load_run
from .scoring import SCORE_COLUMNS, Scorer, clips_to_score, score_columns, score_videos
from .settings import PredictSettings

_COLUMNS = pa.schema(
    [("path", pa.string()), ("status", pa.string()), *SCORE_COLUMNS, ("num_tracks", pa.int32()), ("error", pa.string())]
)
# A worker takes as long to start as a few videos take to process.
_VIDEOS_PER_WORKER = 4
# Each round's clips wait in memory until they are scored. At one clip a face, a round is this many videos a worker.
_ROUND_PER_WORKER = 16


@dataclass(frozen=True)
class _Unreadable:
    """A video, or a folder that may hold some, that cannot even be opened."""

    error: str


@dataclass(frozen=True)
class _Clips:
    """What scoring needs of a video, which does not grow with its length. One that failed has only its row."""

    row: dict[str, Any]
    untrimmed: list[Window] = field(default_factory=list)
    trimmed: list[Window] = field(default_factory=list)


@restoring_process_state()
def predict(
    run: Place | Run,
    videos: Place | Sequence[Place],
    *,
    settings: PredictSettings | None = None,
    progress: bool = False,
) -> pa.Table:
    """A row for each video, given as files or folders. One that cannot be scored has a `status` and an `error`."""
    load_addon("torchaudio")  # or every video with sound would fail, as if the fault were its own
    run = load_run(run)
    settings = settings or PredictSettings()
    files = dict(_find([videos] if isinstance(videos, str | os.PathLike | Location) else videos))
    device = usable_gpu() if settings.gpu and has_gpu() else CPU
    scorer = Scorer(run.load_model(), device)
    processed = _process_all(list(files.values()), run.record, settings)
    shown = tqdm(processed, "Videos", len(files), leave=False, disable=None if progress else True)
    rows = [
        video.row | {"path": name} | _score(video, settings, scorer, device)
        for name, video in zip(files, shown, strict=True)
    ]
    return pa.Table.from_pylist(rows, _COLUMNS)


def _find(places: Sequence[Place]) -> Iterator[tuple[str, Location | _Unreadable]]:
    """Each file, and its name as the caller would write it."""
    for place in places:
        name = str(place)
        if not is_utf8(name):
            yield printable(name), _Unreadable(NOT_UTF8)
            continue
        location = Location.of(place)
        try:
            kind = location.info().type
        except PermissionError:
            kind = fs.FileType.File  # its row will say so
        if kind == fs.FileType.NotFound:
            raise AvshardsError(f"{name} does not exist; give video files, or folders of them.")
        if kind != fs.FileType.Directory:
            yield name, location
            continue

        listing = list_files(location)
        if not (listing.videos or listing.left_out):
            raise AvshardsError(f"{name} holds no videos; to score a cache, use `avshards evaluate RUN CACHE`.")
        folder = name.rstrip("/")
        for path in listing.videos:
            yield f"{folder}/{path}", location / path
        for path, error in listing.left_out.items():
            yield f"{folder}/{printable(path)}", _Unreadable(error)


def _process_all(files: list[Location | _Unreadable], record: RunRecord, settings: PredictSettings) -> Iterator[_Clips]:
    # Perturbations belong to a robustness set, not to the way that a model sees a video.
    preprocessing = replace(record.preprocessing, perturb=None)
    largest_px = record.largest_source_px if preprocessing.cropped and settings.cropped is None else None
    if settings.cropped is not None:
        preprocessing = replace(preprocessing, cropped=settings.cropped)
    workers = settings.workers or max(1, min(joblib.cpu_count(), len(files) // _VIDEOS_PER_WORKER))
    clips_per_face = clips_to_score(record, settings, trimmed=False).clips
    size = 1 if workers == 1 else workers * math.ceil(_ROUND_PER_WORKER / clips_per_face)
    task = joblib.delayed(_clips_of)
    with joblib.Parallel(workers, batch_size=1) as parallel:
        for start in range(0, len(files), size):
            yield from parallel(
                task(file, preprocessing, largest_px, record, settings) for file in files[start : start + size]
            )


def _clips_of(
    location: Location | _Unreadable,
    preprocessing: PreprocessSettings,
    largest_crop_px: int | None,
    record: RunRecord,
    settings: PredictSettings,
) -> _Clips:
    """Process a video and cut its clips in one place, so that the sample goes no further."""
    video = _process(location, preprocessing, largest_crop_px)
    if video.sample is None:
        return _Clips(video.row)
    reader = read_packed(video.row["content_hash"], video.sample, crop_size=record.preprocessing.crop_size)
    row = {"sample_rate": None} | video.row  # a video without sound has no such columns
    untrimmed = cut_windows(reader, row, clips_to_score(record, settings, trimmed=False), record.audio)
    trimmed = cut_windows(reader, row, clips_to_score(record, settings, trimmed=True), record.audio)
    return _Clips(video.row, untrimmed, trimmed)


def _process(
    location: Location | _Unreadable, settings: PreprocessSettings, largest_crop_px: int | None
) -> ProcessedVideo:
    """A video with a side above `largest_crop_px` is no face crop, although those of the training cache were."""
    if isinstance(location, _Unreadable):
        return ProcessedVideo({"status": "unreadable", "error": location.error}, None)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in `preprocess`, so that the detector's sums round the same way
    try:
        with location.open() as opened:
            file = cast(BinaryIO, opened)
            if largest_crop_px and _longer_side(file) > largest_crop_px:
                settings = replace(settings, cropped=False)
            return process_video(file, key="video", settings=settings)
    except Exception as error:  # one video must not cost the others their scores
        status = "unreadable" if isinstance(error, OSError) else "crashed"
        return ProcessedVideo({"status": status, "error": " ".join(f"{type(error).__name__}: {error}".split())}, None)
    finally:
        torch.set_num_threads(threads)


def _longer_side(file: BinaryIO) -> int:
    try:
        with open_container(file) as container:
            stream = video_stream(container)
            return max(stream.width, stream.height)
    except RefusedVideoError:
        return 0  # `process_video` says why


def _score(video: _Clips, settings: PredictSettings, scorer: Scorer, device: torch.device) -> dict[str, Any]:
    if not video.untrimmed:
        return {}
    scored = []
    # Keeping freed memory scores a third faster for 0.3 GB more. Beside a long video's processing, that is no gain.
    with returning_freed_memory() if is_long(video.row) else nullcontext():
        for windows in (video.untrimmed, video.trimmed):
            # On a CPU, each clip in a batch would add 0.4 GB of activations.
            batches = [[window] for window in windows] if device == CPU else [windows]
            clips = [clip for batch in batches for clip in scorer.score(collate(batch))]
            scored.append(score_videos(clips, settings)[video.row["content_hash"]])
    return score_columns(*scored)
