"""Which videos of which caches a loader reads, and why it leaves the others out."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import AvshardsError
from ...manifests.protocols import select
from ...manifests.schema import SCHEMA, SPLITS
from ...manifests.seen import Exposure, seen_keys
from ...manifests.splits.record import split_fingerprint
from ...pipeline.shards.cache import Cache
from .settings import ClipSettings

HELD_OUT_ELSEWHERE = "held_out_elsewhere"


@dataclass(frozen=True)
class Selection:
    rows: pa.Table
    cache_numbers: np.ndarray  # for each row, which cache holds it
    left_out: dict[str, int]  # by status, several_faces, unlabelled or held_out_elsewhere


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
    """Rows come in order of cache, then key, so that the order of a listing changes nothing."""
    rules = {}
    if train and not settings.keep_several_faces:
        # No dataset says which face it changed. Reals go too, or a second face would mean real.
        rules["several_faces"] = pc.field("num_tracks") == 1
    if train and settings.balance:
        rules["unlabelled"] = pc.field("label").is_valid()
    left_out: Counter[str] = Counter()
    tables = []
    for cache in caches:
        rows = select(cache.manifest, split=split, protocol=protocol, where=where)
        if keys is not None:
            rows = rows.filter(pc.is_in(rows["key"], pa.array(list(keys), pa.string())))
        left_out.update(status for status in rows["status"].to_pylist() if status != "ok")
        keep = rows.select(["key", "status", "num_tracks", "label"])
        keep = keep.append_column("position", pa.array(np.arange(len(rows)))).filter(pc.field("status") == "ok")
        if len(caches) > 1:
            held = _held_out_elsewhere(cache, caches, SPLITS if train and split is None else [split])
            rules[HELD_OUT_ELSEWHERE] = ~pc.field("key").isin(pa.array(held, pa.string()))
        for reason, rule in rules.items():
            before, keep = len(keep), keep.filter(rule)
            left_out[reason] += before - len(keep)
        rows = rows.take(keep.sort_by("key")["position"])
        # The users' own columns need not agree between caches.
        tables.append(rows if len(caches) == 1 else rows.select(SCHEMA.names))
    numbers = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    return Selection(pa.concat_tables(tables), numbers, dict(+left_out))


def _held_out_elsewhere(cache: Cache, caches: Sequence[Cache], splits: Collection[str | None]) -> list[str]:
    """The keys in `splits` that share a person or a file with a later split of another cache.

    Each cache was split on its own. The earlier split gives way, so that every test split stays whole and can be
    loaded alone. A copy with the same split, such as a perturbed one, adds no leak to that split's own.
    """
    own = split_fingerprint(cache.manifest)
    others = [other.manifest for other in caches if split_fingerprint(other.manifest) != own]
    held: list[str] = []
    for number, split in enumerate(SPLITS[:-1]):
        if split in splits:
            later = Exposure.of([select(other, split=name) for other in others for name in SPLITS[number + 1 :]])
            members = select(cache.manifest, split=split)["key"].to_pylist()
            held += seen_keys(cache.manifest, [later]).intersection(members)
    return held


def refuse_empty(selection: Selection, caches: Sequence[Cache], *, split: str | None, where: str | None) -> None:
    if len(selection.rows):
        return
    asked = (f" in split {split}" if split else "") + (f" where {where}" if where else "")
    if selection.left_out:
        why = "left out are " + ", ".join(f"{count} {reason}" for reason, count in selection.left_out.items())
        why += "; run `avshards preprocess` to finish the cache" if "pending" in selection.left_out else ""
        if HELD_OUT_ELSEWHERE in selection.left_out:
            why += "; give people whom the caches share the same split in each, with `avshards split --import`"
    elif split and all(cache.manifest["split"].null_count == len(cache.manifest) for cache in caches):
        why = "no video has a split yet; see `avshards split`"
    else:
        why = "no row of the manifest matches"
    raise AvshardsError(f"{', '.join(str(cache.location) for cache in caches)} has no video to load{asked}: {why}.")
