"""The rule that makes a split disjoint: a video can be in a split only if all the people tied to it are there.

The policy decides who is tied to a video. Under `paper` it is the person on screen alone. Under the others it is
everyone involved, and also the anchor of its footage group: one person who stands for the whole group. Since an
original, its fakes and their copies all have the same anchor, no two of them can be in different splits.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from ...core.arrays import NONE, is_true
from ...core.matrices import membership, sizes
from .people_matrix import best_split, footage_groups, in_a_split, one_hot, people_by_video, shown_in
from .record import SplitRecord


@dataclass(frozen=True)
class Ties:
    """The people on whom each video's split depends."""

    involved: sparse.csr_array  # 0 or 1 [videos, people]: who must share each video's split
    on_screen: np.ndarray  # int [videos]: the person on screen, or else the anchor, or else NONE

    @property
    def num_people(self) -> int:
        return self.involved.shape[1]


def find_ties(manifest: pa.Table, record: SplitRecord, split_of_video: np.ndarray) -> Ties:
    """Find the people who must share each video's split.

    Args:
        manifest: The videos.
        record: Gives the policy, and the seed by which people are numbered.
        split_of_video: The splits that the videos have already, int [videos].
    """
    shown = shown_in(manifest)
    if record.policy == "official":
        # This policy carves a val even where nobody is named. Each original then stands for a person.
        shown = pc.coalesce(shown, manifest["original"], manifest["path"])
    people = people_by_video(manifest, seed=record.seed, shown=shown)
    num_people = len(people.names)
    anchors = _footage_anchors(manifest, people.on_screen, split_of_video)
    on_screen = np.where(people.on_screen == NONE, anchors, people.on_screen)

    if record.policy == "paper":
        return Ties(membership(on_screen, num_people), on_screen)
    involved_or_anchor = people.involved.maximum(membership(anchors, num_people))
    return Ties(involved_or_anchor.tocsr(), on_screen)


def _footage_anchors(manifest: pa.Table, on_screen: np.ndarray, split_of_video: np.ndarray) -> np.ndarray:
    """The anchor of each video's footage group, as int [videos]. NONE where no video of the group shows anybody."""
    footage_group = footage_groups(manifest)
    # The anchor is the person on screen in the group's first video, in this order. False sorts before True.
    sort_keys = [
        footage_group,
        on_screen == NONE,  # a video that shows somebody
        ~in_a_split(split_of_video),  # one that has a split, so that new videos follow the stored ones
        is_true(manifest["original"].is_valid()),  # an original before its fakes
        on_screen,  # the lowest number, so that the order of the rows plays no part
    ]
    order = np.lexsort(sort_keys[::-1])  # lexsort takes the main key last
    _, group_starts = np.unique(footage_group[order], return_index=True)
    first_video_of_group = order[group_starts]
    anchor_of_group = on_screen[first_video_of_group]
    return anchor_of_group[footage_group]


def splits_of_videos(involved: sparse.csr_array, split_of_person: np.ndarray) -> np.ndarray:
    """The split that all of each video's people are in, as int [videos]. NONE where they differ, or it has none."""
    num_people = sizes(involved)[:, None]
    people_per_split = involved @ one_hot(split_of_person)  # [videos, splits]
    holds_everyone = (people_per_split == num_people) & (num_people > 0)
    return best_split(holds_everyone)


def splits_of_people(ties: Ties, split_of_video: np.ndarray) -> np.ndarray:
    """The split that each person belongs to by their videos, as int [people]. NONE for those with no video in one.

    Somebody who is in several splits belongs where they are most often on screen. If that is a tie, they belong where
    they are most often involved, and then to the earliest of train, val and test.
    """
    video_in_split = one_hot(split_of_video)
    times_on_screen = membership(ties.on_screen, ties.num_people).T @ video_in_split  # [people, splits]
    times_involved = ties.involved.T @ video_in_split
    # Being on screen once outweighs being involved in every video.
    on_screen_weight = len(split_of_video) + 1
    return best_split(times_on_screen * on_screen_weight + times_involved)


def crosses_splits(ties: Ties, split_of_person: np.ndarray, split_of_video: np.ndarray) -> np.ndarray:
    """Which videos are in a split that one of their people is not in, as bool [videos]."""
    has_people = sizes(ties.involved) > 0
    split_by_people = splits_of_videos(ties.involved, split_of_person)
    return in_a_split(split_of_video) & has_people & (split_by_people != split_of_video)
