"""Which videos of which caches a loader reads, and why it leaves the others out."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import has_values, is_in
from ...core.errors import AvshardsError
from ...core.text import listed
from ...manifests.protocols import select
from ...manifests.results import has_key_in
from ...manifests.schema import SCHEMA, SPLITS, Status
from ...manifests.seen import Seen, seen_keys
from ...manifests.splits.record import split_fingerprint
from ...manifests.subjects import HAS_ONE_SUBJECT
from ...pipeline.shards.cache import Cache
from .settings import ClipSettings

# Why a video that has a sample is left out.
SEVERAL_FACES = "several_faces"
UNLABELLED = "unlabelled"
HELD_OUT_ELSEWHERE = "held_out_elsewhere"

# All that the conditions on a video look at. Filtering these alone spares copying the other columns each time.
_CONDITION_COLUMNS = ["key", "status", "num_tracks", "num_subjects", "label"]


@dataclass(frozen=True)
class Selection:
    """The videos that a loader reads."""

    rows: pa.Table
    cache_numbers: np.ndarray  # int [rows], which cache holds each
    left_out: dict[str, int]  # how many others were chosen, by their status or by one of the reasons above


def select_videos(
    caches: Sequence[Cache],
    settings: ClipSettings,
    *,
    split: str | None,
    protocol: str,
    where: str | None,
    train: bool,
    keys: Collection[str] | None = None,
) -> Selection:
    """Choose videos by the arguments of `clip_loader`, and leave out those that it cannot or should not use.

    Rows come in order of cache, then key, so that the order of a listing changes nothing.
    """
    is_mix = len(caches) > 1
    tables = []
    left_out: Counter[str] = Counter()
    for cache in caches:
        chosen = select(cache.manifest, split=split, protocol=protocol, where=where)
        if keys is not None:
            chosen = chosen.filter(pa.array(is_in(chosen["key"], keys)))

        conditions = _training_conditions(settings) if train else {}
        if is_mix:
            splits_in_use = SPLITS if train and split is None else [split]
            held_out = _held_out_elsewhere(cache, caches, splits_in_use)
            conditions[HELD_OUT_ELSEWHERE] = ~has_key_in(held_out)

        kept, counts_by_reason = _keep_loadable(chosen, conditions)
        if is_mix:  # the users' own columns need not agree between caches
            kept = kept.select(SCHEMA.names)
        tables.append(kept)
        left_out.update(counts_by_reason)

    cache_numbers = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    reasons_that_apply = {reason: count for reason, count in left_out.items() if count > 0}
    return Selection(pa.concat_tables(tables), cache_numbers, reasons_that_apply)


def refuse_empty(selection: Selection, caches: Sequence[Cache], *, split: str | None, where: str | None) -> None:
    """Raise an `AvshardsError` that says why, if the selection has no video."""
    if len(selection.rows) > 0:
        return
    asked = ""
    if split:
        asked += f" in split {split}"
    if where:
        asked += f" where {where}"
    locations = ", ".join(str(cache.location) for cache in caches)
    raise AvshardsError(f"{locations} has no video to load{asked}: {_why_empty(selection, caches, split)}.")


def _training_conditions(settings: ClipSettings) -> dict[str, pc.Expression]:
    """What a video must meet to be trained on, by the reason that is given for one that does not."""
    conditions = {}
    if not settings.keep_several_faces:
        # No dataset says which face it changed. Reals go too, or a second face would mean real.
        conditions[SEVERAL_FACES] = HAS_ONE_SUBJECT
    if settings.balance:
        conditions[UNLABELLED] = pc.field("label").is_valid()
    return conditions


def _keep_loadable(rows: pa.Table, conditions: Mapping[str, pc.Expression]) -> tuple[pa.Table, Counter[str]]:
    """The rows that have a sample and meet all conditions, in order of key; and the others, counted by first reason."""
    left_out = Counter(status for status in rows["status"].to_pylist() if status != Status.OK)
    kept = rows.select(_CONDITION_COLUMNS).append_column("row_number", pa.array(np.arange(len(rows))))
    kept = kept.filter(pc.field("status") == Status.OK)
    for reason, condition in conditions.items():
        passed = kept.filter(condition)
        left_out[reason] = len(kept) - len(passed)
        kept = passed
    return rows.take(kept.sort_by("key")["row_number"]), left_out


def _held_out_elsewhere(cache: Cache, caches: Sequence[Cache], splits: Collection[str | None]) -> list[str]:
    """The keys in `splits` that share a person or a file with a later split of another cache.

    Each cache was split on its own. Of train, val and test, the earlier gives way, so that every test split stays
    whole and can be loaded alone. A copy with the same split, such as a perturbed one, adds no leak to
    that split's own.
    """
    own_fingerprint = split_fingerprint(cache.manifest)
    other_manifests = [other.manifest for other in caches if split_fingerprint(other.manifest) != own_fingerprint]
    held_out: list[str] = []
    for number, split in enumerate(SPLITS):
        later_splits = SPLITS[number + 1 :]
        if split not in splits or not later_splits:
            continue
        later_rows = [select(manifest, split=later) for manifest in other_manifests for later in later_splits]
        shared_keys = seen_keys(cache.manifest, [Seen.of(later_rows)])
        keys_in_split = select(cache.manifest, split=split)["key"].to_pylist()
        held_out += shared_keys.intersection(keys_in_split)
    return held_out


def _why_empty(selection: Selection, caches: Sequence[Cache], split: str | None) -> str:
    if selection.left_out:
        why = f"left out are {listed(selection.left_out)}"
        if Status.PENDING in selection.left_out:
            why += "; run `avshards preprocess` to finish the cache"
        if HELD_OUT_ELSEWHERE in selection.left_out:
            why += "; give people whom the caches share the same split in each, with `avshards split --import`"
        return why
    is_any_split = any(has_values(cache.manifest["split"]) for cache in caches)
    if split and not is_any_split:
        return "no video has a split yet; see `avshards split`"
    return "no row of the manifest matches"
