"""`evaluate`: a run's scores on its own test split, or on another cache."""

import functools
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from ...core.errors import AvshardsError
from ...core.storage import Location, Place
from ...manifests.people import with_aliases, without_folder
from ...manifests.processing_versions import MIXED_VERSIONS_ADVICE, describe_mixture
from ...manifests.protocols import find_protocol
from ...manifests.seen import Exposure, seen_keys
from ...manifests.splits.record import split_fingerprint
from ...manifests.store import CACHE_FILE, read_record
from ...pipeline.shards.cache import open_cache
from ..loader.clips import clip_loader
from ..loader.sound import check_mels_can_be_made
from ..process_state import restoring_process_state
from ..ranks import Rank, run_on_ranks
from ..runs import Run, RunRecord, load_run
from ..settings import DeviceSettings
from .candidates import Candidates, refuse_empty
from .report import Evaluation, judge
from .scoring import SCORE_COLUMNS, Scored, Scorer, clips_to_score, score_columns, score_videos
from .settings import EvaluationSettings

_FRAMING = ("crop_scale", "crop_drop", "align")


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
    """Score `cache`, by default those that the run was trained on, untrimmed and trimmed. Nothing is written."""
    run, settings = load_run(run), settings or EvaluationSettings()
    run.load_model()  # an unusable run is reported before any rank starts
    places = [trained.location for trained in run.record.caches] if cache is None else [str(Location.of(cache))]
    chosen = [_choose(run, place, settings, named=cache is not None) for place in places]
    candidates = [one for one, _ in chosen]
    refuse_empty(candidates, settings)
    for one in candidates:
        check_mels_can_be_made(one.rows, run.record.audio)
    if not run.finished:
        candidates[0].notes.append(f"{run.location} is unfinished: these are the weights of its best epoch so far.")
    if mixture := describe_mixture(*(one.rows for one in candidates)):
        candidates[0].notes.append(f"{mixture} {MIXED_VERSIONS_ADVICE}")
    keys = [(one.cache, one.rows["key"].to_pylist()) for one in candidates if len(one.rows)]
    work = functools.partial(_score_rank, run=run, videos=keys, settings=settings, progress=progress)
    pairs = run_on_ranks(work, devices or DeviceSettings())

    scores = pa.concat_tables(one.described() for one in candidates)
    own = pa.Table.from_pylist([score_columns(*pair) for pair in pairs], SCORE_COLUMNS)
    scores = pa.Table.from_arrays(scores.columns + own.columns, scores.column_names + own.column_names)
    vectors = np.stack([untrimmed.embedding for untrimmed, _ in pairs]) if embeddings else None
    return judge(scores, candidates, settings, chosen[0][1], vectors)


def _choose(run: Run, cache: str, settings: EvaluationSettings, *, named: bool) -> tuple[Candidates, str]:
    """The videos to score, and the protocol that chose them."""
    if not named and not (Location(cache) / CACHE_FILE).exists():
        raise AvshardsError(
            f"{run.location} was trained on {cache}, which is gone; name its new place: `avshards evaluate RUN CACHE`."
        )
    opened, record = open_cache(cache), run.record
    manifest = opened.manifest
    fingerprint = split_fingerprint(manifest)
    # A moved or perturbed copy of a training cache has its split, and counts as that cache.
    trained = next((one for one in record.caches if one.split_fingerprint == fingerprint), None)
    if not trained and not named:
        raise AvshardsError(
            f"The split of {cache} has changed since {run.location} was trained. "
            f"Restore it, or name the cache (`avshards evaluate RUN CACHE`) to score the people who are new to the run."
        )
    resplit = any(one.location == cache for one in record.caches)
    protocol = settings.protocol or (record.settings.protocol if trained or resplit else "standard")
    candidates = Candidates.of(cache, manifest, settings, protocol)
    candidates.leave_out_unprocessed()
    exposures = [record.train] if trained and settings.split == "val" else [record.train, record.val]
    seen = seen_keys(manifest, [_with_later_names(exposure, record) for exposure in exposures])
    paper = bool(trained and trained.split_policy == "paper") and settings.split in ("val", "test")
    candidates.handle_seen(seen, paper_policy=paper, keep=settings.keep_seen)
    if learnt := [name for name in find_protocol(manifest, protocol).held_out if name in record.classes]:
        candidates.notes.append(
            f"Leak: {protocol} holds out {', '.join(learnt)}, which this run was trained on. "
            f"To test on unseen manipulations, train with --protocol {protocol}."
        )
    if not trained and (unnamed := candidates.rows["identity"].null_count):
        candidates.notes.append(f"{unnamed} scored videos name nobody, so someone seen in training may be in them.")
    if other := [name for name in _FRAMING if getattr(opened.settings, name) != getattr(record.preprocessing, name)]:
        candidates.notes.append(f"{cache} frames faces otherwise than the training cache ({', '.join(other)}).")
    return candidates, protocol


def _with_later_names(exposure: Exposure, record: RunRecord) -> Exposure:
    """Numbered people are named after their list's folder, and a training cache knows where that has moved since."""
    if all(without_folder(name) == name for name in exposure.identities):
        return exposure
    for trained in record.caches:
        with suppress(AvshardsError, OSError):  # a run outlives its caches
            exposure = exposure.also_named(with_aliases(exposure.identities, read_record(trained.location).roots))
    return exposure


def _score_rank(
    rank: Rank, *, run: Run, videos: Sequence[tuple[str, list[str]]], settings: EvaluationSettings, progress: bool
) -> list[tuple[Scored, Scored]]:
    """Each video untrimmed and trimmed, in the order of `videos`."""

    def score(cache: str, keys: list[str], scorer: Scorer, *, trimmed: bool) -> list[Scored]:
        loader = clip_loader(
            cache,
            keys=keys,
            batch_size=settings.batch_size,
            workers=rank.workers,
            rank=rank.number,
            world_size=rank.world_size,
            pin_memory=rank.device.type == "cuda",
            audio=run.record.audio,
            settings=clips_to_score(run.record, settings, trimmed=trimmed),
        )
        hidden = None if progress and rank.leads else True
        batches = tqdm(loader, "Trimmed" if trimmed else "Untrimmed", leave=False, disable=hidden)
        with rank.minding_memory("lower --batch-size"):
            own = [clip for batch in batches for clip in scorer.score(batch)]
        scored = score_videos((clip for clips in rank.gather(own) for clip in clips), settings)
        return [scored[key] for key in keys]

    model, pairs = run.load_model(), list[tuple[Scored, Scored]]()
    for cache, keys in videos:
        scorer = Scorer(model, rank.device)  # two caches may hold different videos under one key
        pairs += zip(score(cache, keys, scorer, trimmed=False), score(cache, keys, scorer, trimmed=True), strict=True)
    return pairs
