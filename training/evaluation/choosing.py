"""Which videos of a cache are a fair test of a run, and what a reader of its figures must be told.

A run records the people and files that it was trained and validated on. Whatever cache it is scored on, the videos
that involve them are left out, so neither a new split nor another dataset can bring them into the test.
"""

from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from ...core.errors import AvshardsError
from ...core.storage import Location
from ...manifests.people import with_aliases, without_folder
from ...manifests.protocols import find_protocol
from ...manifests.schema import Split
from ...manifests.seen import Seen, seen_keys
from ...manifests.splits.record import split_fingerprint
from ...manifests.store import CACHE_FILE, read_record
from ...pipeline.settings import PreprocessSettings
from ...pipeline.shards.cache import open_cache
from ..runs import Run, RunRecord, TrainedCache
from .candidates import Candidates
from .settings import EvaluationSettings

# The preprocessing settings that decide where a face lies in its crop.
_FRAMING_SETTINGS = ("crop_scale", "crop_drop", "align")


@dataclass(frozen=True)
class Choice:
    """The videos of one cache that are to be scored, and the protocol that chose them."""

    candidates: Candidates
    protocol: str


def choose_videos(run: Run, cache: str, settings: EvaluationSettings, *, is_named: bool) -> Choice:
    """Choose the videos of `cache` on which `run` is scored.

    Args:
        run: The run to be scored.
        cache: The cache's location.
        settings: The split, the protocol and the condition that were asked for.
        is_named: The user named this cache. Otherwise it comes from the run's record, and must be as it was then.

    Raises:
        AvshardsError: A cache from the record is gone, or has another split.
    """
    record = run.record
    if not is_named and not (Location(cache) / CACHE_FILE).exists():
        raise AvshardsError(
            f"{run.location} was trained on {cache}, which is gone; name its new place: `avshards evaluate RUN CACHE`."
        )
    opened = open_cache(cache)
    manifest = opened.manifest
    training_cache = _training_cache_with_split(record, manifest)
    has_training_split = training_cache is not None
    if not is_named and not has_training_split:
        raise AvshardsError(
            f"The split of {cache} has changed since {run.location} was trained. "
            "Restore it, or name the cache (`avshards evaluate RUN CACHE`) to score the people who are new to the run."
        )

    is_at_training_location = any(trained.location == cache for trained in record.caches)
    default_protocol = record.settings.protocol if has_training_split or is_at_training_location else "standard"
    protocol = settings.protocol or default_protocol

    candidates = Candidates.of(cache, manifest, settings, protocol)
    candidates.leave_out_unprocessed()
    _handle_seen(candidates, manifest, record, training_cache, settings)
    candidates.notes.extend(_describe_learnt_manipulations(manifest, protocol, record))
    if not has_training_split:
        candidates.notes.extend(_describe_unnamed(candidates.rows))
    candidates.notes.extend(_describe_other_framing(cache, opened.settings, record.preprocessing))
    return Choice(candidates, protocol)


def _training_cache_with_split(record: RunRecord, manifest: pa.Table) -> TrainedCache | None:
    """The training cache that had the split of `manifest`. A moved or perturbed copy has it too, and counts as it."""
    fingerprint = split_fingerprint(manifest)
    return next((trained for trained in record.caches if trained.split_fingerprint == fingerprint), None)


def _handle_seen(
    candidates: Candidates,
    manifest: pa.Table,
    record: RunRecord,
    training_cache: TrainedCache | None,
    settings: EvaluationSettings,
) -> None:
    # Validation chose the epoch, so its people count as seen, except where that very split is asked for.
    scores_own_validation = training_cache is not None and settings.split == Split.VAL
    seen_parts = [record.train] if scores_own_validation else [record.train, record.val]
    seen = seen_keys(manifest, [_with_later_names(part, record) for part in seen_parts])

    has_paper_split = training_cache is not None and training_cache.split_policy == "paper"
    scores_held_out_split = settings.split in (Split.VAL, Split.TEST)
    candidates.handle_seen(seen, paper_policy=has_paper_split and scores_held_out_split, keep=settings.keep_seen)


def _with_later_names(part: Seen, record: RunRecord) -> Seen:
    """Add the names that the same people have been given since the run was trained.

    People whom a list only numbers are named after the list's folder, and a training cache knows where that has moved.
    """
    has_numbered_people = any(without_folder(name) != name for name in part.identities)
    if not has_numbered_people:
        return part
    for trained in record.caches:
        with suppress(AvshardsError, OSError):  # a run outlives its caches
            folders = read_record(trained.location).roots
            part = part.also_named(with_aliases(part.identities, folders))
    return part


def _describe_learnt_manipulations(manifest: pa.Table, protocol: str, record: RunRecord) -> list[str]:
    learnt = [name for name in find_protocol(manifest, protocol).held_out if name in record.classes]
    if not learnt:
        return []
    return [
        f"Leak: {protocol} holds out {', '.join(learnt)}, which this run was trained on. "
        f"To test on unseen manipulations, train with --protocol {protocol}."
    ]


def _describe_unnamed(videos: pa.Table) -> list[str]:
    unnamed = videos["identity"].null_count
    if not unnamed:
        return []
    return [f"{unnamed} scored videos name nobody, so someone seen in training may be in them."]


def _describe_other_framing(cache: str, of_cache: PreprocessSettings, of_training: PreprocessSettings) -> list[str]:
    differing = [name for name in _FRAMING_SETTINGS if getattr(of_cache, name) != getattr(of_training, name)]
    if not differing:
        return []
    return [f"{cache} frames faces otherwise than the training cache ({', '.join(differing)})."]
