"""Filling the manifest's `face_group`, which stands for the person on screen where the metadata names nobody.

Videos come in footage groups: an original, its fakes and their identical copies. Each footage group gets one face
group, in three steps.

1. The subjects of the videos that are not known to be fake are clustered into people. These videos are the anchors.
   Two subjects of one footage group make one face group, since no split can part them. A bystander ties nobody.
2. A swapped face resembles its donor and would chain everybody together, so a fake never joins two groups. It takes
   the group of an anchor in its footage, or failing that the group most like it. The rest are clustered on their own.
3. A few videos of each named person are anchors too, and a group that holds such a person takes that name.
"""

import time
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import NONE, equals, is_true, positions
from ...core.errors import AvshardsError
from ...core.matrices import components, incidence
from ...core.storage import Location
from ...manifests.schema import Status, TrackRole, with_columns
from ...manifests.splits.official import plan_split
from ...manifests.splits.people_matrix import footage_groups
from ...manifests.splits.record import SplitRecord, split_record
from . import network
from .clustering import cluster, nearest
from .embeddings import vectors_of
from .embeddings_file import embed_videos

# The mean cosine similarity at which faces are of one person, by default. It has not been measured for this network.
# Too low a value only makes the groups coarser; too high a one parts a person, which leaks.
SIMILARITY = 0.5
# Where the manifest's metadata remembers the similarity that was last used.
_SIMILARITY_KEY = b"avshards.face_similarity"
# How many videos stand for a named person, whom an unnamed video may show too. All of them would be slow to embed.
_VIDEOS_PER_NAMED_PERSON = 3


def group_by_face(
    cache: Location,
    manifest: pa.Table,
    *,
    weights: str | None = None,
    similarity: float | None = None,
    required: bool = False,
    progress: bool = False,
) -> tuple[pa.Table, list[str]]:
    """Give a `face_group` to the processed videos whose split needs one.

    Args:
        cache: The cache. The caller holds its writer lock, and its stored manifest locates every sample.
        manifest: The manifest that is about to be split.
        weights: The network's weights file; by default that of the stored embeddings, or as `read_weights` finds it.
        similarity: Replaces the one that the manifest remembers, or `SIMILARITY`.
        required: Whether it is an error that the weights cannot be had. Otherwise nothing changes then, and a note
            says what to do.
        progress: Whether to show a bar.

    Returns:
        The new manifest, and notes for the user.

    Raises:
        AvshardsError: If `similarity` is not between 0 and 1, or groups are `required` and there are no weights.
    """
    if similarity is not None and not 0 < similarity < 1:
        raise AvshardsError(f"face_similarity is {similarity}; it must lie between 0 and 1.")
    record = split_record(manifest) or SplitRecord()
    has_sample = equals(manifest["status"], Status.OK)
    is_named = is_true(manifest["identity"].is_valid())
    has_given_split = plan_split(manifest, record).given != NONE
    needs_group = ~is_named & ~has_given_split
    is_unsettled = has_sample & _is_unsettled(manifest, record)
    if not (needs_group & is_unsettled).any():  # the usual case, which is spared the footage groups
        return manifest, []

    # A video that shares footage with a named one goes where that one goes.
    footage = footage_groups(manifest)
    needs_group &= ~_shares_footage(footage, is_named)
    num_waiting = int(np.count_nonzero(needs_group & is_unsettled))
    if not num_waiting:
        return manifest, []

    to_group = has_sample & needs_group
    is_anchor = _anchors(manifest, unnamed=to_group, named=has_sample & is_named)
    lacks_anchor = to_group & ~_shares_footage(footage, is_anchor)
    started = time.monotonic()
    try:
        embeddings = embed_videos(cache, manifest.filter(is_anchor | lacks_anchor), weights=weights, progress=progress)
    except network.NoWeightsError as error:
        note = _no_weights_note(num_waiting, error)
        if required:
            raise AvshardsError(note) from error
        return manifest, [note]
    embedded = time.monotonic()

    metadata = manifest.schema.metadata or {}
    if similarity is None:
        similarity = float(metadata.get(_SIMILARITY_KEY, SIMILARITY))
    names = _group_names(manifest, _of_subjects(embeddings.tracks, manifest), footage, is_anchor, similarity)
    manifest = with_columns(manifest, face_group=pa.array(names, pa.string(), mask=~needs_group))
    manifest = manifest.replace_schema_metadata(metadata | {_SIMILARITY_KEY: str(similarity)})

    notes = [
        f"Embedded the faces of {embeddings.num_new_videos:,} videos in {embedded - started:,.1f} s, "
        f"and grouped {len(embeddings.tracks):,} faces in {time.monotonic() - embedded:,.1f} s."
    ]
    num_ambiguous = np.count_nonzero(to_group & is_true(manifest["face_group"].is_null()))
    if num_ambiguous:
        notes.append(f"{num_ambiguous:,} videos get no face group, since theirs would hold several named people.")
    return manifest, notes


def group_tracks(vectors: np.ndarray, footage: np.ndarray, is_anchor: np.ndarray, similarity: float) -> np.ndarray:
    """Put face tracks into face groups.

    Args:
        vectors: The tracks' embeddings, float32 [tracks, dimensions].
        footage: The footage group of each track's video, int [tracks].
        is_anchor: bool [tracks]. The tracks of one footage group are all anchors, or none is.
        similarity: The least mean cosine similarity at which faces are of one person.

    Returns:
        The number of each track's group, int [tracks]. It is the same throughout a footage group.
    """
    groups = np.full(len(vectors), NONE)
    anchor_vectors = vectors[is_anchor]
    person_of_anchor = cluster(anchor_vectors, similarity)
    people_by_footage = incidence(footage[is_anchor], person_of_anchor, (footage.max() + 1, len(vectors)))
    group_of_person = components(people_by_footage)
    anchor_groups = group_of_person[person_of_anchor]
    groups[is_anchor] = anchor_groups

    fakes = np.flatnonzero(~is_anchor)
    neighbours = nearest(vectors[fakes], among=anchor_vectors)
    is_matched = neighbours.similarities >= similarity
    # Each footage group of fakes goes by one track: the one most like an anchor, or its first if none matches.
    deciding_track = _best_in_footage(footage[fakes], np.where(is_matched, neighbours.similarities, 0))
    is_deciding = deciding_track == np.arange(len(fakes))

    matched = is_deciding & is_matched
    groups[fakes[matched]] = anchor_groups[neighbours.indices[matched]]
    unmatched = fakes[is_deciding & ~is_matched]
    first_free_number = len(vectors)
    groups[unmatched] = first_free_number + cluster(vectors[unmatched], similarity)
    groups[fakes] = groups[fakes[deciding_track]]
    return groups


def _best_in_footage(footage: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each track, the index of the highest-scoring track of its footage group; the first of several."""
    best_first = np.argsort(-scores, kind="stable")
    distinct, first_seen = np.unique(footage[best_first], return_index=True)
    best_of_footage = best_first[first_seen]
    return best_of_footage[np.searchsorted(distinct, footage)]


def _is_unsettled(manifest: pa.Table, record: SplitRecord) -> np.ndarray:
    """Which videos have no face group yet. Under an imported split, only those that it leaves out have use for one."""
    column = "split" if record.policy == "imported" else "face_group"
    return is_true(manifest[column].is_null())


def _shares_footage(footage: np.ndarray, is_chosen: np.ndarray) -> np.ndarray:
    """Which videos are in the footage group of a chosen one, as bool [videos]."""
    return np.isin(footage, footage[is_chosen])


def _anchors(manifest: pa.Table, *, unnamed: np.ndarray, named: np.ndarray) -> np.ndarray:
    """Of the videos not known to be fake, all that are `unnamed` and a few of each `named` person, as bool [videos]."""
    is_fake = equals(manifest["label"], "fake") | is_true(manifest["original"].is_valid())
    is_anchor = unnamed & ~is_fake
    is_anchor[_first_rows_of_each_person(manifest, named & ~is_fake)] = True
    return is_anchor


def _first_rows_of_each_person(manifest: pa.Table, is_candidate: np.ndarray) -> list[int]:
    """The rows of each person's first few candidates, by key."""
    numbered = manifest.select(["key", "identity"]).append_column("row", [np.arange(len(manifest))])
    candidates = numbered.filter(is_candidate).sort_by("key")
    # With threads, a group's rows would lose their order.
    by_person = candidates.group_by("identity", use_threads=False).aggregate([("row", "list")])
    first_rows = pc.list_slice(by_person["row_list"], 0, _VIDEOS_PER_NAMED_PERSON)
    return pc.list_flatten(first_rows).to_pylist()


def _of_subjects(tracks: pa.Table, manifest: pa.Table) -> pa.Table:
    """The embeddings without those of known bystanders and prints, which earlier releases stored too."""
    video_of_track = positions(tracks["key"], manifest["key"].combine_chunks())
    roles_of_video = manifest["track_roles"].take(video_of_track).to_pylist()
    numbered = zip(tracks["track"].to_pylist(), roles_of_video, strict=True)
    return tracks.filter([roles is None or roles[track] == TrackRole.SUBJECT for track, roles in numbered])


def _group_names(
    manifest: pa.Table, tracks: pa.Table, footage: np.ndarray, is_anchor: np.ndarray, similarity: float
) -> np.ndarray:
    """The name of each video's face group, or None, as object [videos], from the embeddings of some videos' tracks."""
    video_of_track = positions(tracks["key"], manifest["key"].combine_chunks())
    footage_of_track = footage[video_of_track]
    groups = group_tracks(vectors_of(tracks), footage_of_track, is_anchor[video_of_track], similarity).tolist()

    identities = manifest["identity"].take(video_of_track).to_pylist()
    name_of_group = _name_groups(groups, tracks["key"].to_pylist(), identities)
    name_of_footage = np.full(len(manifest), None, object)
    name_of_footage[footage_of_track] = [name_of_group.get(group) for group in groups]
    return name_of_footage[footage]


def _name_groups(groups: list[int], keys: list[str], identities: list[str | None]) -> dict[int, str]:
    """Call each group after the named person in it, or else after its first video. The lists have an entry per track.

    A group that holds several named people gets no name, since its unnamed videos could show any of them.
    """
    first_key: dict[int, str] = {}
    named_people: dict[int, set[str]] = defaultdict(set)
    for group, key, identity in zip(groups, keys, identities, strict=True):
        first_key.setdefault(group, key)
        if identity:
            named_people[group].add(identity)

    names = {}
    for group, key in first_key.items():
        people = named_people[group]
        if not people:
            names[group] = f"face:{key}"
        elif len(people) == 1:
            names[group] = people.pop()
    return names


def _no_weights_note(num_videos: int, cause: network.NoWeightsError) -> str:
    return (
        f"{num_videos:,} videos name nobody and could not be grouped by face: {cause}. Get {network.URL}, "
        "then run `avshards split CACHE --face-weights FILE`; no video is processed again."
    )
