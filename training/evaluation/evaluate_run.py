"""`evaluate`: a run's scores on its own test split, or on another cache."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from ...core.storage import Location, Place
from ...manifests.processing_versions import MIXED_VERSIONS_ADVICE, describe_mixture
from ..loader.clips import clip_loader
from ..loader.sound import check_mels_can_be_made
from ..process_state import restoring_process_state
from ..ranks import Rank, run_on_ranks
from ..runs import Run, load_run
from ..settings import DeviceSettings
from .candidates import Candidates, refuse_empty
from .choosing import choose_videos
from .report import Evaluation, judge
from .scoring import SCORE_COLUMNS, Scored, Scorer, clips_to_score, score_columns, score_videos
from .settings import EvaluationSettings


@dataclass(frozen=True)
class _VideosOfCache:
    """What a rank is sent of one cache's candidates."""

    cache: str
    keys: list[str]


@dataclass(frozen=True)
class _ScoredVideo:
    untrimmed: Scored
    trimmed: Scored


@restoring_process_state()
def evaluate(
    run: Place | Run,
    cache: Place | None = None,
    *,
    settings: EvaluationSettings | None = None,
    devices: DeviceSettings | None = None,
    embeddings: bool = False,
    progress: bool = False,
) -> Evaluation:
    """Score a run on people it has not seen, untrimmed and with silence trimmed. Nothing is written.

    Args:
        run: A run, or its folder.
        cache: The cache to score. By default, those that the run was trained on.
        settings: Which videos are scored, and how; by default the test split.
        devices: The GPUs or CPU ranks that share the clips.
        embeddings: Keep each video's embedding in the result.
        progress: Show a progress bar on a terminal.

    Returns:
        The figures, the scores, and an account of the videos that were left out.

    Raises:
        AvshardsError: The run has no usable model, a training cache is gone or split anew and `cache` is not given,
            or no video is left to score.
    """
    run = load_run(run)
    settings = settings or EvaluationSettings()
    devices = devices or DeviceSettings()
    run.load_model()  # an unusable run is reported before any rank starts

    if cache is None:
        choices = [choose_videos(run, trained.location, settings, is_named=False) for trained in run.record.caches]
    else:
        choices = [choose_videos(run, str(Location.of(cache)), settings, is_named=True)]
    candidates = [choice.candidates for choice in choices]
    protocol = choices[0].protocol  # a run has the same on all its caches
    refuse_empty(candidates, settings)
    for of_cache in candidates:
        check_mels_can_be_made(of_cache.rows, run.record.audio)
    candidates[0].notes.extend(_general_notes(run, candidates))

    videos = [_VideosOfCache(of_cache.cache, of_cache.rows["key"].to_pylist()) for of_cache in candidates]
    work = functools.partial(_score_on_rank, run=run, videos=videos, settings=settings, progress=progress)
    scored = run_on_ranks(work, devices)
    vectors = np.stack([video.untrimmed.embedding for video in scored]) if embeddings else None
    return judge(_scores_table(candidates, scored), candidates, settings, protocol, vectors)


def _general_notes(run: Run, candidates: Sequence[Candidates]) -> list[str]:
    """What a reader must know that concerns no single cache."""
    notes = []
    if not run.finished:
        notes.append(f"{run.location} is unfinished: these are the weights of its best epoch so far.")
    mixture = describe_mixture(*(of_cache.rows for of_cache in candidates))
    if mixture:
        notes.append(f"{mixture} {MIXED_VERSIONS_ADVICE}")
    return notes


def _scores_table(candidates: Sequence[Candidates], scored: Sequence[_ScoredVideo]) -> pa.Table:
    """Each video's columns from the manifest, then its scores."""
    table = pa.concat_tables(of_cache.described() for of_cache in candidates)
    scores = pa.Table.from_pylist([score_columns(video.untrimmed, video.trimmed) for video in scored], SCORE_COLUMNS)
    for name in scores.column_names:
        table = table.append_column(name, scores[name])
    return table


def _score_on_rank(
    rank: Rank, *, run: Run, videos: Sequence[_VideosOfCache], settings: EvaluationSettings, progress: bool
) -> list[_ScoredVideo]:
    """Score this rank's share of the clips. Returns all ranks' scores in the order of `videos`."""

    def score_cache(of_cache: _VideosOfCache, scorer: Scorer, *, trimmed: bool) -> dict[str, Scored]:
        loader = clip_loader(
            of_cache.cache,
            keys=of_cache.keys,
            batch_size=settings.batch_size,
            workers=rank.workers,
            rank=rank.number,
            world_size=rank.world_size,
            pin_memory=rank.device.type == "cuda",
            audio=run.record.audio,
            settings=clips_to_score(run.record, settings, trimmed=trimmed),
        )
        title = "Trimmed" if trimmed else "Untrimmed"
        disable = None if progress and rank.leads else True  # with None, tqdm shows only on a terminal
        batches = tqdm(loader, title, leave=False, disable=disable)
        with rank.minding_memory("lower --batch-size"):
            own_clips = [clip for batch in batches for clip in scorer.score(batch)]
        all_clips = [clip for clips_of_rank in rank.gather(own_clips) for clip in clips_of_rank]
        return score_videos(all_clips, settings)

    model = run.load_model()
    scored = []
    for of_cache in videos:
        if not of_cache.keys:
            continue
        # A scorer remembers clips by their key, and two caches may hold different videos under one key.
        scorer = Scorer(model, rank.device)
        untrimmed = score_cache(of_cache, scorer, trimmed=False)
        trimmed = score_cache(of_cache, scorer, trimmed=True)
        scored += [_ScoredVideo(untrimmed[key], trimmed[key]) for key in of_cache.keys]
    return scored
