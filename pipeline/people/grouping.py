"""From embeddings to the manifest's `face_group`.

A swapped face resembles its donor and would chain everybody together. So only videos not known to be fake form
groups: a fake takes its original's group, or failing that the one most like it, and never joins two.
"""

import time
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import NONE, components, incidence, is_true, positions
from ...core.errors import AvshardsError
from ...core.storage import Location
from ...manifests.schema import with_columns
from ...manifests.splits.official import plan_split
from ...manifests.splits.people_matrix import footage_groups
from ...manifests.splits.record import SplitRecord, split_record
from . import network
from .clustering import cluster, nearest
from .embeddings import embed_videos, vectors_of

SIMILARITY = 0.5
_SIMILARITY_KEY = b"avshards.face_similarity"
# How many videos stand for a named person, whom an unnamed video may show too.
_REFERENCES = 3


def group_by_face(
    cache: Location,
    manifest: pa.Table,
    *,
    weights: str | None = None,
    similarity: float | None = None,
    required: bool = False,
    progress: bool = False,
) -> tuple[pa.Table, list[str]]:
    """`manifest` with a `face_group` for the processed videos whose split needs one, and notes for the user.

    The caller holds the writer lock, and the stored manifest locates every sample. Where the weights cannot be had,
    nothing changes and a note says what to do; if the groups are `required`, that is raised instead.
    """
    if similarity is not None and not 0 < similarity < 1:
        raise AvshardsError(f"face_similarity is {similarity}; it must lie between 0 and 1.")
    record, ok = split_record(manifest) or SplitRecord(), is_true(pc.equal(manifest["status"], "ok"))
    named = is_true(manifest["identity"].is_valid())
    unnamed = ~named & (plan_split(manifest, record).given == NONE)
    waiting = ok & unnamed & is_true(manifest["split" if record.policy == "imported" else "face_group"].is_null())
    if not waiting.any():
        return manifest, []
    kin = footage_groups(manifest)
    unnamed &= ~np.isin(kin, kin[named])
    if not (waiting & unnamed).any():
        return manifest, []

    fake = is_true(pc.equal(manifest["label"], "fake")) | is_true(manifest["original"].is_valid())
    forming = ok & unnamed & ~fake
    orphans = ok & unnamed & ~np.isin(kin, kin[forming])
    forming[_references(manifest, ok & named & ~fake)] = True
    started = time.monotonic()
    try:
        faces, fresh = embed_videos(cache, manifest.filter(forming | orphans), weights=weights, progress=progress)
    except network.NoWeightsError as error:
        note = (
            f"{(waiting & unnamed).sum():,} videos name nobody and could not be grouped by face: {error}. Get "
            f"{network.URL}, then run `avshards split CACHE --face-weights FILE`; no video is processed again."
        )
        if required:
            raise AvshardsError(note) from error
        return manifest, [note]
    embedded = time.monotonic()

    metadata = manifest.schema.metadata or {}
    similarity = similarity or float(metadata.get(_SIMILARITY_KEY, SIMILARITY))
    rows = positions(faces["key"], manifest["key"].combine_chunks())
    groups = group_tracks(vectors_of(faces), kin[rows], forming[rows], similarity)
    names = np.full(len(manifest), None, object)
    names[kin[rows]] = _names(faces["key"].to_pylist(), manifest["identity"].take(rows).to_pylist(), groups.tolist())
    manifest = with_columns(manifest, face_group=pa.array(names[kin], pa.string(), mask=~unnamed))
    notes = [
        f"Embedded the faces of {fresh:,} videos in {embedded - started:,.1f} s, "
        f"and grouped {len(faces):,} faces in {time.monotonic() - embedded:,.1f} s."
    ]
    if doubtful := (ok & unnamed & is_true(manifest["face_group"].is_null())).sum():
        notes.append(f"{doubtful:,} videos get no face group, since theirs would hold several named people.")
    return manifest.replace_schema_metadata(metadata | {_SIMILARITY_KEY: str(similarity)}), notes


def group_tracks(vectors: np.ndarray, kin: np.ndarray, forming: np.ndarray, similarity: float) -> np.ndarray:
    """int [tracks], equal within each `kin`. Two people who share a video that is `forming` make one group."""
    groups = np.full(len(vectors), NONE)
    people = cluster(vectors[forming], similarity)
    shape = (kin.max() + 1, len(vectors))
    groups[forming] = components(incidence(kin[forming], people, shape))[people]

    # Each kin of fakes goes by its one face that is most like a real one, or else by its first.
    others = np.flatnonzero(~forming)
    closest, alike = nearest(vectors[others], vectors[forming])
    matched = alike >= similarity
    order = np.lexsort((-np.where(matched, alike, 0), kin[others]))
    _, first, of_kin = np.unique(kin[others][order], return_index=True, return_inverse=True)
    leaders = order[first]
    chosen = np.append(groups[forming], NONE)[closest[leaders]]
    # Sorting puts the strangers in the order of the tracks, whatever the numbers of their kin.
    strangers = np.flatnonzero(~matched[leaders])
    strangers = strangers[np.argsort(leaders[strangers])]
    chosen[strangers] = len(vectors) + cluster(vectors[others[leaders[strangers]]], similarity)
    groups[others[order]] = chosen[of_kin]
    return groups


def _references(manifest: pa.Table, candidates: np.ndarray) -> list[int]:
    table = manifest.select(["key", "identity"]).append_column("row", [np.arange(len(manifest))]).filter(candidates)
    by_person = table.sort_by("key").group_by("identity", use_threads=False).aggregate([("row", "list")])
    return pc.list_flatten(pc.list_slice(by_person["row_list"], 0, _REFERENCES)).to_pylist()


def _names(keys: list[str], identities: list[str | None], groups: list[int]) -> list[str | None]:
    """Per track. A group is called after the named person in it, or else its first video; with several, nothing."""
    first: dict[int, str] = {}
    people: dict[int, set[str]] = defaultdict(set)
    for key, identity, group in zip(keys, identities, groups, strict=True):
        first.setdefault(group, f"face:{key}")
        people[group] |= {identity} if identity else set()
    return [None if len(people[group]) > 1 else min(people[group], default=first[group]) for group in groups]
