"""From video files to the clips that a run scores, by the preprocessing that its training cache had."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import BinaryIO, cast

import joblib
import torch
from pyarrow import fs

from ...core.errors import AvshardsError
from ...core.local_paths import is_utf8, printable
from ...core.spool import TemporaryFolderError
from ...core.storage import Location, Place
from ...manifests.datasets.listing import NOT_UTF8, list_files
from ...manifests.rows import ManifestRow
from ...manifests.schema import Status
from ...pipeline.media.decoding import RefusedVideoError, open_container, video_stream
from ...pipeline.settings import PreprocessSettings
from ...pipeline.shards.sample_reader import read_packed
from ...pipeline.video import ProcessedVideo, process_video
from ..loader.windows import Window, cut_windows
from ..runs import RunRecord
from .scoring import clips_to_score
from .settings import PredictSettings

# By default a worker is started for every so many videos, since starting one takes as long as processing a few.
_VIDEOS_PER_WORKER = 4
# Videos are processed in rounds, whose clips wait in memory until they are scored. A round gives each worker about
# this many clips, at one face a video.
_CLIPS_PER_WORKER_AND_ROUND = 16


@dataclass(frozen=True)
class Unreadable:
    """A video, or a folder that may hold some, that cannot even be opened."""

    error: str


VideoFile = Location | Unreadable


@dataclass(frozen=True)
class VideoClips:
    """What scoring needs of a video, which does not grow with its length. One that failed has only its row."""

    row: ManifestRow  # its status, and what was measured
    untrimmed: list[Window] = field(default_factory=list)
    trimmed: list[Window] = field(default_factory=list)


def find_videos(places: Sequence[Place]) -> dict[str, VideoFile]:
    """List the videos among files and folders, each once, by its name as the caller would write it.

    Raises:
        AvshardsError: A place does not exist, or is a folder without videos.
    """
    files: dict[str, VideoFile] = {}
    for place in places:
        files |= _videos_at(place)
    return files


def _videos_at(place: Place) -> dict[str, VideoFile]:
    name = str(place)
    if not is_utf8(name):
        return {printable(name): Unreadable(NOT_UTF8)}
    location = Location.of(place)
    try:
        file_type = location.info().type
    except PermissionError:
        return {name: location}  # opening it fails too, and its row will say so
    if file_type == fs.FileType.NotFound:
        raise AvshardsError(f"{name} does not exist; give video files, or folders of them.")
    if file_type == fs.FileType.Directory:
        return _videos_in_folder(location, name)
    return {name: location}


def _videos_in_folder(folder: Location, name: str) -> dict[str, VideoFile]:
    listing = list_files(folder)
    if not listing.videos and not listing.left_out:
        raise AvshardsError(f"{name} holds no videos; to score a cache, use `avshards evaluate RUN CACHE`.")
    prefix = name.rstrip("/")
    readable = {f"{prefix}/{path}": folder / path for path in listing.videos}
    unreadable = {f"{prefix}/{printable(path)}": Unreadable(error) for path, error in listing.left_out.items()}
    return {**readable, **unreadable}


def clips_of_videos(files: Sequence[VideoFile], record: RunRecord, settings: PredictSettings) -> Iterator[VideoClips]:
    """Process the videos on several cores, and yield the clips of each in order. A video's fault becomes its status."""
    workers = settings.workers or _default_workers(len(files))
    round_size = _videos_per_round(workers, clips_to_score(record, settings, trimmed=False).clips)
    task = joblib.delayed(_clips_of_video)
    with joblib.Parallel(workers, batch_size=1) as parallel:
        for start in range(0, len(files), round_size):
            yield from parallel(task(file, record, settings) for file in files[start : start + round_size])


def _default_workers(num_videos: int) -> int:
    worth_starting = num_videos // _VIDEOS_PER_WORKER
    return max(1, min(joblib.cpu_count(), worth_starting))


def _videos_per_round(workers: int, clips_per_face: int) -> int:
    if workers == 1:
        return 1  # the work is done in this process, so nothing is gained by holding more
    return workers * math.ceil(_CLIPS_PER_WORKER_AND_ROUND / clips_per_face)


def _clips_of_video(file: VideoFile, record: RunRecord, settings: PredictSettings) -> VideoClips:
    """A worker's task. It cuts the clips where it processes the video, so that the whole sample is never sent."""
    if isinstance(file, Unreadable):
        return VideoClips({"status": Status.UNREADABLE, "error": file.error})
    try:
        video = _process(file, record, settings)
    except Exception as error:  # one video must not cost the others their scores
        return VideoClips(_failure_row(error))
    row = video.row
    if video.sample is None:
        return VideoClips(row)

    row.setdefault("sample_rate", None)  # a video without sound has no such column
    # The scorer remembers clips by their key, so each video needs its own.
    reader = read_packed(str(row["content_hash"]), video.sample, crop_size=record.preprocessing.crop_size)
    untrimmed = cut_windows(reader, row, clips_to_score(record, settings, trimmed=False), record.audio)
    trimmed = cut_windows(reader, row, clips_to_score(record, settings, trimmed=True), record.audio)
    return VideoClips(row, untrimmed, trimmed)


def _failure_row(error: Exception) -> ManifestRow:
    if isinstance(error, TemporaryFolderError):  # no fault of the video's
        return {"status": Status.PENDING, "error": str(error)}
    status = Status.UNREADABLE if isinstance(error, OSError) else Status.CRASHED
    message = f"{type(error).__name__}: {error}"
    return {"status": status, "error": " ".join(message.split())}  # on one line


def _process(location: Location, record: RunRecord, settings: PredictSettings) -> ProcessedVideo:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in `preprocess`, so that the detector's sums round the same way
    try:
        with location.open() as opened:
            file = cast(BinaryIO, opened)
            return process_video(file, key="video", settings=_preprocessing_for(file, record, settings))
    finally:
        torch.set_num_threads(threads)


def _preprocessing_for(file: BinaryIO, record: RunRecord, settings: PredictSettings) -> PreprocessSettings:
    """The training cache's settings, as far as they suit this video."""
    is_face_crop = settings.cropped
    if is_face_crop is None:
        # Even for a run that was trained on crops, a video larger than any of them is a scene with a face to find.
        is_face_crop = record.preprocessing.cropped and not _exceeds_training_videos(file, record)
    # Perturbations belong to a robustness set, not to the way that a model sees a video.
    return replace(record.preprocessing, cropped=is_face_crop, perturb=None)


def _exceeds_training_videos(file: BinaryIO, record: RunRecord) -> bool:
    """Whether the video has a longer side than any in the training cache."""
    if not record.largest_source_px:
        return False  # that cache gave no sizes
    try:
        with open_container(file) as container:
            stream = video_stream(container)
            return max(stream.width, stream.height) > record.largest_source_px
    except RefusedVideoError:
        return False  # `process_video` says why
