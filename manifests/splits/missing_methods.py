"""Repairing a placement that leaves a split without any video of some method.

The shares count people, so a small split can meet its share and still lack a method: a val of one person holds no face
swap. Whole groups are repaired by moving a group, and divided ones by moving the people of one video.
"""

import numpy as np
from scipy import sparse

from .partition_group import STEP_OVERHEAD, WORK_BUDGET
from .people_matrix import in_a_split, involves_any, one_hot
from .problem import PlacementProblem, tolerance

# The column that counts the videos of all methods together.
_ANY_METHOD = 0
# How many groups are tried for one gap. The smallest come first, and a later one would upset the shares more.
_MOST_GROUPS_TRIED = 100
# How many sets of people are tried for one gap. Each trial counts all videos anew.
_MOST_MOVES_TRIED = 30
# All trials together may do this much work, which is little beside the search that they follow.
_TRIALS_BUDGET = WORK_BUDGET // 100


def move_groups_for_missing_methods(
    problem: PlacementProblem,
    split_of_group: np.ndarray,
    is_movable: np.ndarray,
    videos_by_method: sparse.csr_array,
    kept_before: np.ndarray,
) -> np.ndarray:
    """Give a split that lacks a method, or has no video at all, the smallest group that another split can spare.

    Args:
        problem: Gives the open splits.
        split_of_group: int [groups].
        is_movable: Which groups may change their split, bool [groups].
        videos_by_method: The videos of each group, int [groups, methods].
        kept_before: The videos that the splits hold apart from these groups, int [splits, methods].

    Returns:
        The new split of each group, int [groups].
    """
    split_of_group = split_of_group.copy()
    is_movable = is_movable & in_a_split(split_of_group)
    num_videos = videos_by_method.sum(axis=1)
    # The columns of these tables are _ANY_METHOD and then each method.
    videos_of_group = sparse.hstack([sparse.csr_array(num_videos[:, None]), videos_by_method], format="csr")
    held_before = np.column_stack([kept_before.sum(axis=1), kept_before])
    held = held_before + one_hot(split_of_group).T @ videos_of_group  # [splits, columns]
    groups_by_column = videos_of_group.T.tocsr()

    for split in problem.open_splits:
        for column in np.flatnonzero(held[split] == 0).tolist():
            if held[split, column] > 0:
                continue  # the group that filled an earlier gap brought this too
            holders = np.sort(groups_by_column[[column]].indices)
            candidates = holders[is_movable[holders]]
            smallest_first = candidates[np.argsort(num_videos[candidates], kind="stable")]
            for group in smallest_first[:_MOST_GROUPS_TRIED]:
                videos = videos_of_group[[group]].toarray().ravel()
                source = split_of_group[group]
                if _can_spare(held[source], videos, column):
                    held[source] -= videos
                    held[split] += videos
                    split_of_group[group] = split
                    break
    return split_of_group


def _can_spare(held: np.ndarray, videos: np.ndarray, wanted_column: int) -> bool:
    """Whether a split that has `held` [columns] can give up a group with `videos` [columns].

    For a split that is empty, it gives any group but its last. For a missing method, it gives a group only if it keeps
    some videos of each of the group's methods.
    """
    remaining = held - videos
    if wanted_column == _ANY_METHOD:
        return remaining[_ANY_METHOD] > 0
    return bool((remaining[videos > 0] > 0).all())


def move_people_for_missing_methods(
    problem: PlacementProblem, split_of_person: np.ndarray, is_movable: np.ndarray
) -> np.ndarray:
    """Give a split that lacks a method the people of one of its videos, by the move that keeps the most videos.

    Args:
        problem: The videos and the shares.
        split_of_person: A placement of everybody, int [people].
        is_movable: Which people may change their split, bool [people].

    Returns:
        The new split of each person, int [people].
    """
    num_people = problem.people_per_split(split_of_person).sum()
    most_people = problem.shares * num_people + tolerance(num_people)  # [splits]
    trials_left = _TRIALS_BUDGET // (STEP_OVERHEAD + problem.involved.nnz)
    kept = problem.kept_videos(split_of_person)

    gaps = np.argwhere((kept == 0) & (problem.shares > 0))
    for method, split in gaps:
        if kept[method, split] > 0 or trials_left == 0:
            continue
        moves = _moves_that_bring(method, split, problem, split_of_person, is_movable)
        tried_moves = moves[: min(trials_left, _MOST_MOVES_TRIED)]
        trials_left -= len(tried_moves)

        placements = []
        for people in tried_moves:
            placement = split_of_person.copy()
            placement[people] = split
            has_room = problem.people_per_split(placement)[split] <= most_people[split]
            if has_room and not _opens_a_gap(kept, problem.kept_videos(placement)):
                placements.append(placement)
        if placements:
            split_of_person = max(placements, key=lambda placement: problem.kept_videos(placement).sum())
            kept = problem.kept_videos(split_of_person)
    return split_of_person


def _moves_that_bring(
    method: int, split: int, problem: PlacementProblem, split_of_person: np.ndarray, is_movable: np.ndarray
) -> list[list[int]]:
    """The sets of people who would give `split` a video of `method`. Those with the fewest to move come first."""
    is_outside = split_of_person != split
    is_out_of_reach = involves_any(problem.involved, is_outside & ~is_movable)
    videos = np.flatnonzero((problem.method_of_video == method) & ~is_out_of_reach)
    distinct_sets = {tuple(_people_of_video(problem.involved, video)) for video in videos.tolist()}
    moves = [list(people) for people in sorted(distinct_sets)]
    return sorted(moves, key=lambda people: np.count_nonzero(is_outside[people]))


def _people_of_video(involved: sparse.csr_array, video: int) -> list[int]:
    row = slice(involved.indptr[video], involved.indptr[video + 1])
    return sorted(involved.indices[row].tolist())


def _opens_a_gap(kept_before: np.ndarray, kept_after: np.ndarray) -> bool:
    """Whether a split loses its last video of some method."""
    return bool(((kept_before > 0) & (kept_after == 0)).any())
