"""A tabu search for the swaps of people between splits that keep the most videos.

Each step weighs every pair of people in a block, and swaps the pair that gains the most, even where that is a loss:
so the search can leave a local optimum. The two are then tabu for a few steps, so that it does not fall straight back.
The best placement seen on the way is the result.
"""

import random

import numpy as np
from scipy import sparse

from ...core.matrices import sizes, tally
from .people_matrix import NUM_SPLITS, one_hot

# A swapped person may move again this many steps later at the earliest, so the next step cannot undo the swap.
_SHORTEST_TABU_STEPS = 2
# To that comes a random time, which breaks cycles: up to one step for every so many people in the block.
_PEOPLE_PER_EXTRA_TABU_STEP = 5
# The gain given to a swap that is not allowed, so that any other beats it.
_FORBIDDEN = np.iinfo(np.int64).min


def search_swaps(
    involved: sparse.csr_array,
    weights: np.ndarray,
    split_of_person: np.ndarray,
    block: np.ndarray,
    *,
    steps: int,
    generator: random.Random,
) -> np.ndarray:
    """Find better splits for a block of people by swapping them, so that each split keeps its number of people.

    Args:
        involved: The videos that hold somebody of the block, 0 or 1 [videos, people].
        weights: What each video is worth if it is kept in each split, int [videos, splits].
        split_of_person: The present placement of everybody, int [people].
        block: The people who may swap, int [members].
        steps: The most swaps to make.
        generator: Draws how long a person is tabu.

    Returns:
        The split of each member in the best placement found, int [members].
    """
    placement = _BlockPlacement(involved, weights, split_of_person, block)
    num_members = len(block)
    tabu_until = np.zeros(num_members)
    gain = 0  # since the start
    best_gain = 0
    best_splits = placement.splits.copy()

    for step in range(steps):
        swap_gains = placement.swap_gains()  # [members, members], as are the masks
        is_free = tabu_until <= step
        both_are_free = is_free[:, None] & is_free
        beats_the_best = gain + swap_gains > best_gain  # which lifts a tabu
        splits_differ = placement.splits[:, None] != placement.splits
        is_allowed = splits_differ & (both_are_free | beats_the_best)
        if not is_allowed.any():
            continue

        best_pair = np.where(is_allowed, swap_gains, _FORBIDDEN).argmax()
        first, second = divmod(int(best_pair), num_members)
        placement.swap(first, second)
        for member in (first, second):
            extra_steps = generator.random() * num_members / _PEOPLE_PER_EXTRA_TABU_STEP
            tabu_until[member] = step + _SHORTEST_TABU_STEPS + extra_steps

        gain += swap_gains[first, second]
        if gain > best_gain:
            best_gain = gain
            best_splits = placement.splits.copy()
    return best_splits


class _BlockPlacement:
    """The splits of a block's members, with the counts from which the gain of any swap follows.

    Members are numbered by their position in the block. The arguments are those of `search_swaps`.
    """

    def __init__(
        self, involved: sparse.csr_array, weights: np.ndarray, split_of_person: np.ndarray, block: np.ndarray
    ) -> None:
        self.splits = split_of_person[block]  # int [members]
        self._weights = weights
        self._members = np.arange(len(block))
        # How many of a video's people are outside each split, int [videos, splits]. The video is kept where that is 0.
        self._num_outside = sizes(involved)[:, None] - involved @ one_hot(split_of_person)

        members_by_video = involved[:, block]
        self._videos_by_member = members_by_video.T.tocsr()
        self._videos_by_pair = _videos_by_pair(members_by_video)
        row_boundaries = self._videos_by_member.indptr[1:-1]
        self._videos_of_member = np.split(self._videos_by_member.indices, row_boundaries)

    def swap_gains(self) -> np.ndarray:
        """The weight of videos that swapping u and v would gain, as int [u, v]. It holds where their splits differ."""
        members = self._members
        num_members = len(members)

        # By leaving, u loses every video of theirs that is kept now.
        kept_by_member = self._videos_by_member @ self._weights_where(num_outside=0)  # [u, splits]
        lost = kept_by_member[members, self.splits]  # [u]

        # By entering a split, u completes every video of theirs that lacks only one person there.
        nearly_kept = self._videos_by_pair @ self._weights_where(num_outside=1)
        nearly_kept_by_pair = nearly_kept.reshape(num_members, num_members, NUM_SPLITS)  # [u, v, splits]
        nearly_kept_by_member = nearly_kept_by_pair[members, members]  # [u, splits]
        completed = nearly_kept_by_member[:, self.splits]  # [u, v]: in v's split

        # But those that also hold v stay incomplete, since v leaves as u enters.
        still_incomplete = nearly_kept_by_pair[:, members, self.splits]  # [u, v]: in v's split

        gain_of_taking_place = completed - still_incomplete - lost[:, None]  # [u, v]: u takes v's
        return gain_of_taking_place + gain_of_taking_place.T

    def swap(self, first: int, second: int) -> None:
        split_of_first = self.splits[first]
        split_of_second = self.splits[second]
        self._move(first, split_of_second)
        self._move(second, split_of_first)

    def _weights_where(self, *, num_outside: int) -> np.ndarray:
        """The weights [videos, splits] where that many of the video's people are outside the split, and 0 elsewhere."""
        # This is the search's hot path, and multiplying by the mask is faster than np.where.
        return self._weights * (self._num_outside == num_outside)

    def _move(self, member: int, new_split: int) -> None:
        videos = self._videos_of_member[member]
        old_split = self.splits[member]
        self._num_outside[videos, old_split] += 1
        self._num_outside[videos, new_split] -= 1
        self.splits[member] = new_split


def _videos_by_pair(members_by_video: sparse.csr_array) -> sparse.csr_array:
    """Which videos hold both u and v, as 0 or 1 [members * members, videos], in the row u * members + v.

    The row of u with u holds all videos of u.
    """
    num_videos, num_members = members_by_video.shape
    # A mention is one member in one video. It is paired with every member of that video.
    video_of_mention, member_of_mention = members_by_video.nonzero()
    mention_of_pair, second_member = members_by_video[video_of_mention].nonzero()
    first_member = member_of_mention[mention_of_pair]
    video_of_pair = video_of_mention[mention_of_pair]
    return tally(first_member * num_members + second_member, video_of_pair, (num_members**2, num_videos))
