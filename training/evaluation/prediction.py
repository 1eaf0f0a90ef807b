"""`predict`: raw videos through the preprocessing, the clips and the scoring that a cache would give them."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import cast

import pyarrow as pa
import torch
from tqdm import tqdm

from ...core.memory import returning_freed_memory
from ...core.storage import Location, Place
from ...core.torch_addons import load_addon
from ...pipeline.shards.shard import is_long
from ..devices import CPU, has_gpu, usable_gpu
from ..loader.batches import collate
from ..loader.windows import Window
from ..process_state import restoring_process_state
from ..runs import Run, load_run
from .raw_videos import VideoClips, clips_of_videos, find_videos
from .rows import PredictionRow
from .scoring import SCORE_COLUMNS, Scored, Scorer, score_columns, score_videos
from .settings import PredictSettings

# The columns of a `PredictionRow`.
_SCHEMA = pa.schema(
    [("path", pa.string()), ("status", pa.string()), *SCORE_COLUMNS, ("num_tracks", pa.int32()), ("error", pa.string())]
)


@restoring_process_state()
def predict(
    run: Place | Run,
    videos: Place | Sequence[Place],
    *,
    settings: PredictSettings | None = None,
    progress: bool = False,
) -> pa.Table:
    """Score videos that are in no cache, untrimmed and with silence trimmed. Nothing is written.

    Args:
        run: A run, or its folder.
        videos: One or several video files, or folders of them.
        settings: How the videos are processed, and how their clips become one score.
        progress: Show a progress bar on a terminal.

    Returns:
        A `PredictionRow` for each video. One that cannot be scored has a `status` and an `error` that say why.

    Raises:
        AvshardsError: The run has no usable model, a path does not exist, or a folder holds no videos.
    """
    load_addon("torchaudio")  # or every video with sound would fail, as if the fault were its own
    run = load_run(run)
    settings = settings or PredictSettings()
    places = [videos] if isinstance(videos, str | os.PathLike | Location) else videos
    files = find_videos(places)
    device = usable_gpu() if settings.gpu and has_gpu() else CPU
    scorer = Scorer(run.load_model(), device)

    processed = clips_of_videos(list(files.values()), run.record, settings)
    disable = None if progress else True  # with None, tqdm shows only on a terminal
    with_progress = tqdm(processed, "Videos", total=len(files), leave=False, disable=disable)
    rows = [
        _prediction_row(path, video, scorer, device, settings) for path, video in zip(files, with_progress, strict=True)
    ]
    return pa.Table.from_pylist(rows, _SCHEMA)


def _prediction_row(
    path: str, video: VideoClips, scorer: Scorer, device: torch.device, settings: PredictSettings
) -> PredictionRow:
    scores: Mapping[str, object] = dict.fromkeys(SCORE_COLUMNS.names)
    if video.untrimmed:
        # Keeping freed memory scores a third faster for 0.3 GB more. Beside a long video's processing, that is no gain.
        with returning_freed_memory() if is_long(video.row) else nullcontext():
            untrimmed = _score_video(video.untrimmed, scorer, device, settings)
            trimmed = _score_video(video.trimmed, scorer, device, settings)
        scores = score_columns(untrimmed, trimmed)
    measured = {name: video.row.get(name) for name in ("status", "num_tracks", "error")}
    return cast(PredictionRow, {"path": path, **measured, **scores})


def _score_video(windows: list[Window], scorer: Scorer, device: torch.device, settings: PredictSettings) -> Scored:
    # On a CPU, each clip in a batch would add 0.4 GB of activations.
    batches = [[window] for window in windows] if device == CPU else [windows]
    clips = [clip for batch in batches for clip in scorer.score(collate(batch))]
    (scored,) = score_videos(clips, settings).values()
    return scored
