"""The groups of videos that get figures of their own."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...core.arrays import equals
from .rows import Grouping


@dataclass(frozen=True)
class Group:
    """Some of the scored videos."""

    by: Grouping
    name: str
    members: np.ndarray  # bool [videos]


def groups_of(videos: pa.Table, is_fake: np.ndarray) -> Iterator[Group]:
    """Yield the groups in the order in which the metrics list them.

    Args:
        videos: The labelled rows of an evaluation's scores.
        is_fake: Their labels, as bool [videos].
    """
    all_videos = np.ones(len(videos), bool)
    yield Group(Grouping.OVERALL, "all", all_videos)
    for group in _by_value(Grouping.MANIPULATION, videos["manipulation"], among=is_fake):
        # A manipulation's fakes are judged against all the reals.
        yield Group(group.by, group.name, group.members | ~is_fake)
    yield from _by_value(Grouping.FACES, videos["num_tracks"], among=all_videos)
    yield from _perturbation_groups(videos)


def _perturbation_groups(videos: pa.Table) -> Iterator[Group]:
    is_augmented = videos["augmenter"].is_valid().to_numpy()
    has_distractor = videos["distractor"].is_valid().to_numpy()
    is_perturbed = is_augmented | has_distractor
    if not is_perturbed.any():
        return
    yield Group(Grouping.PERTURBATION, "none", ~is_perturbed)
    # As in the DFDC paper, a video with both kinds counts under neither its augmenter nor its distractor.
    yield Group(Grouping.PERTURBATION, "both", is_augmented & has_distractor)
    yield from _by_value(Grouping.AUGMENTER, videos["augmenter"], among=~has_distractor)
    yield from _by_value(Grouping.DISTRACTOR, videos["distractor"], among=~is_augmented)


def _by_value(by: Grouping, column: pa.ChunkedArray, *, among: np.ndarray) -> Iterator[Group]:
    """Divide the videos that `among` marks by their value in `column`. A null is in no group."""
    values = column.filter(among).drop_null().unique()
    for value in sorted(values.to_pylist()):
        yield Group(by, str(value), among & equals(column, value))
