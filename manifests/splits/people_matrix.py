"""Who is in which video and in which split, as integer arrays: the form in which splits are computed and checked.

Videos are numbered by their row in the manifest, and people by `people_by_video`. NONE stands for "not known" or
"not yet" in every array. These names mean the same throughout the package:

- `involved`, 0 or 1 [videos, people]: a sparse matrix of who is in each video. `involved @ x` sums `x` over each
  video's people, and `involved.T @ x` over each person's videos.
- `split_of_video`, int [videos], and `split_of_person`, int [people]: a `SplitCode` or NONE for each.
- An axis called "splits" has three entries: train, val and test.
"""

import hashlib
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from ...core.arrays import NONE, encode, equals, is_true, look_up, positions
from ...core.matrices import components, incidence, membership
from ..copies import copy_groups
from ..schema import SPLITS, Split


class SplitCode(IntEnum):
    """A value of the column `split` as a number. The first three are also the positions on an axis of splits."""

    TRAIN = 0
    VAL = 1
    TEST = 2
    UNUSED = 3


# In the order of the codes.
SPLIT_NAMES = {
    SplitCode.TRAIN: Split.TRAIN.value,
    SplitCode.VAL: Split.VAL.value,
    SplitCode.TEST: Split.TEST.value,
    SplitCode.UNUSED: Split.UNUSED.value,
}
TRAIN = SplitCode.TRAIN
VAL = SplitCode.VAL
TEST = SplitCode.TEST
NUM_SPLITS = len(SPLITS)


def split_codes(column: pa.ChunkedArray) -> np.ndarray:
    """A column of split names as codes, int [videos]. A null becomes NONE."""
    return positions(column, pa.array(SPLIT_NAMES.values()))


def split_names(codes: np.ndarray) -> pa.Array:
    """Split codes as a column of names. NONE becomes a null."""
    return pa.array(SPLIT_NAMES.values()).take(pa.array(codes, mask=codes == NONE))


def in_a_split(codes: np.ndarray) -> np.ndarray:
    """Which of the codes are train, val or test, as bool [codes]."""
    return (codes != NONE) & (codes != SplitCode.UNUSED)


def one_hot(codes: np.ndarray) -> np.ndarray:
    """Split codes as 0 or 1 [codes, splits]. The row of UNUSED or NONE is all zero."""
    return (codes[:, None] == np.arange(NUM_SPLITS)).astype(np.int64)


def best_split(votes: np.ndarray) -> np.ndarray:
    """For each row of `votes` [rows, splits], the split with the most, or NONE without any. The earlier wins a tie."""
    return np.where(votes.any(axis=1), votes.argmax(axis=1), NONE)


def in_several_splits(members: sparse.csr_array, split_of_video: np.ndarray) -> np.ndarray:
    """Which columns of `members` [videos, people or groups] have videos in more than one split, as bool [columns]."""
    videos_per_split = members.T @ one_hot(split_of_video)
    return np.count_nonzero(videos_per_split, axis=1) > 1


def involves_any(involved: sparse.csr_array, is_chosen: np.ndarray) -> np.ndarray:
    """Which videos hold at least one of the people marked in `is_chosen` [people], as bool [videos]."""
    return involved @ is_chosen.astype(np.int64) > 0


@dataclass(frozen=True)
class PeopleByVideo:
    """Everyone whom a manifest names, and the videos that they are in."""

    names: list[str]  # [people]
    on_screen: np.ndarray  # int [videos]: the person on screen, or NONE where nothing tells
    involved: sparse.csr_array  # 0 or 1 [videos, people]: on screen, or lending a face or voice


def people_by_video(manifest: pa.Table, *, seed: int = 0, shown: pa.ChunkedArray | None = None) -> PeopleByVideo:
    """Number a manifest's people, and find who is in each video.

    People are numbered by a seeded hash of their name. Later steps take them in the order of their numbers, so this is
    the shuffle that makes a split random, and it does not depend on the order of the rows.

    Args:
        manifest: The videos.
        seed: Another seed gives another numbering.
        shown: The name of the person on screen in each video; by default `shown_in(manifest)`.
    """
    if shown is None:
        shown = shown_in(manifest)
    num_videos = len(manifest)
    identities = manifest["identities"].combine_chunks()

    # A mention is one name in one video. Those of the people on screen come first, one for each video.
    mentions = pa.chunked_array([*shown.chunks, identities.flatten()], pa.string())
    video_of_mention = np.concatenate([np.arange(num_videos), pc.list_parent_indices(identities).to_numpy()])
    name_of_mention, distinct_names = encode(mentions)

    name_of_person = _seeded_order(distinct_names.to_pylist(), seed)
    person_of_name = np.argsort(name_of_person)
    person_of_mention = look_up(person_of_name, name_of_mention)
    return PeopleByVideo(
        names=distinct_names.take(name_of_person).to_pylist(),
        on_screen=person_of_mention[:num_videos],
        involved=incidence(video_of_mention, person_of_mention, (num_videos, len(distinct_names))),
    )


def _seeded_order(names: list[str], seed: int) -> np.ndarray:
    """The positions of `names`, sorted by a 64-bit hash of the seed and the name."""
    digests = b"".join(hashlib.blake2b(f"{seed}:{name}".encode(), digest_size=8).digest() for name in names)
    return np.argsort(np.frombuffer(digests, "<u8"), kind="stable")


def shown_in(manifest: pa.Table) -> pa.ChunkedArray:
    """The name of the person on screen in each video: the identity, or else the face group, or else null."""
    return pc.coalesce(manifest["identity"], manifest["face_group"])


def lacks_donor(manifest: pa.Table) -> np.ndarray:
    """Which videos have a donor who is not named, as bool [videos].

    Either the metadata says so, or it says nothing and the video is a face swap that names fewer than two people.
    """
    families = manifest["families"]
    video_of_family = pc.list_parent_indices(families).to_numpy()
    face_swaps = video_of_family[equals(pc.list_flatten(families), "face-swap")]
    is_face_swap = np.zeros(len(manifest), bool)
    is_face_swap[face_swaps] = True

    num_named = pc.list_value_length(manifest["identities"]).fill_null(0).to_numpy()
    is_unstated = is_true(manifest["donor_unnamed"].is_null())
    is_implied = is_unstated & is_face_swap & (num_named < 2)
    return is_true(manifest["donor_unnamed"]) | is_implied


def footage_groups(manifest: pa.Table) -> np.ndarray:
    """Number the videos so that those made from the same footage share a number, as int [videos].

    A footage group is an original, its fakes, and the identical copies of any of them. The original needs no row.
    """
    num_videos = len(manifest)
    paths_and_originals = pa.chunked_array([*manifest["path"].chunks, *manifest["original"].chunks], pa.string())
    file_numbers, files = encode(paths_and_originals)
    own_file = membership(file_numbers[:num_videos], len(files))
    original_file = membership(file_numbers[num_videos:], len(files))
    contents = membership(copy_groups(manifest), num_videos)
    # Videos that have an entry in the same column are connected.
    links = sparse.hstack([own_file + original_file, contents], format="csr")
    return components(links.T.tocsr())
