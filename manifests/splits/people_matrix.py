"""Who is in which video, as integer arrays: the form in which splits are computed and checked."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from ...core.arrays import NONE, components, encode, incidence, is_true, positions
from ..schema import SPLITS, UNUSED

# Split labels as numbers: 0, 1 and 2 are SPLITS.
TRAIN, VAL, TEST, LEFT_OUT = 0, 1, 2, 3


@dataclass(frozen=True)
class PeopleByVideo:
    """People are numbered by a seeded hash of their name, so that nothing depends on the order of the rows."""

    names: list[str]
    on_screen: np.ndarray  # int [videos]; NONE where nothing tells
    involved: sparse.csr_array  # 0 or 1 [videos, people], in any role


def people_by_video(manifest: pa.Table, *, seed: int = 0, shown: pa.ChunkedArray | None = None) -> PeopleByVideo:
    """`shown` names who is on screen: by default the identity, or else the face group."""
    shown = shown_in(manifest) if shown is None else shown
    listed = manifest["identities"].combine_chunks()
    people, distinct = encode(pa.chunked_array([*shown.chunks, listed.flatten()], pa.string()))
    names = distinct.to_pylist()
    digests = b"".join(hashlib.blake2b(f"{seed}:{name}".encode(), digest_size=8).digest() for name in names)
    order = np.argsort(np.frombuffer(digests, "<u8"), kind="stable")
    people = np.append(np.argsort(order), NONE)[people]
    videos = np.concatenate([np.arange(len(manifest)), pc.list_parent_indices(listed).to_numpy()])
    involved = incidence(videos, people, (len(manifest), len(names)))
    return PeopleByVideo([names[number] for number in order.tolist()], people[: len(manifest)], involved)


def shown_in(manifest: pa.Table) -> pa.ChunkedArray:
    return pc.coalesce(manifest["identity"], manifest["face_group"])


def lacks_donor(manifest: pa.Table) -> np.ndarray:
    """bool [videos]: the metadata says that a donor is unnamed, or a face swap names only the person on screen."""
    families, swapped = manifest["families"], np.zeros(len(manifest), bool)
    swapped[pc.list_parent_indices(families).to_numpy()[is_true(pc.equal(pc.list_flatten(families), "face-swap"))]] = (
        True
    )
    alone = pc.list_value_length(manifest["identities"]).fill_null(0).to_numpy() < 2
    return is_true(manifest["donor_unnamed"]) | (swapped & alone & is_true(manifest["donor_unnamed"].is_null()))


def footage_groups(manifest: pa.Table) -> np.ndarray:
    """int [videos]: one number for an original, its fakes and their identical copies, even if it has no row."""
    count = len(manifest)
    columns = [manifest[name] for name in ("path", "original", "content_hash")]
    ties, distinct = encode(pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string()))
    return components(incidence(np.tile(np.arange(count), 3), ties, (count, len(distinct))).T.tocsr())


def one_hot(labels: np.ndarray) -> np.ndarray:
    """int [len(labels), 3]; all zero for a label that is not one of the three splits."""
    return (labels[:, None] == np.arange(len(SPLITS))).astype(np.int64)


def split_codes(column: pa.ChunkedArray) -> np.ndarray:
    return positions(column, pa.array([*SPLITS, UNUSED]))


def in_a_split(labels: np.ndarray) -> np.ndarray:
    return (labels != NONE) & (labels != LEFT_OUT)
