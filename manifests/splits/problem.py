"""The problem of placing people in splits, which `place_people.py` solves."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ...core.arrays import NONE
from ...core.matrices import tally
from .people_matrix import NUM_SPLITS, TEST, TRAIN, VAL, one_hot
from .ties import splits_of_videos

# When splits are equally good, a person goes to the first of these. Training and testing can do without a val.
_ORDER_OF_PREFERENCE = (TRAIN, TEST, VAL)
# A split may miss its share by this part of the people. Being exact would mean dividing groups, which loses videos.
_TOLERATED_SHARE = 0.05
# Among few people it may miss by this many, since people often come in pairs who swap faces.
_TOLERATED_PEOPLE = 2


@dataclass(frozen=True)
class PlacementProblem:
    """Videos whose people need splits. A video is kept if all its people get the same one.

    A good placement divides the people of each stratum by the shares, gives each split videos of every method, and
    within that keeps as many videos as it can. Only people who are on screen count towards a share.
    """

    involved: sparse.csr_array  # 0 or 1 [videos, people]
    method_of_video: np.ndarray  # int [videos]; reals count as one method
    stratum_of_person: np.ndarray  # int [people]: the demographic group; NONE for somebody who is never on screen
    shares: np.ndarray  # float [splits], adding up to 1
    seed: int

    @property
    def num_methods(self) -> int:
        return self.method_of_video.max() + 1

    @property
    def is_on_screen(self) -> np.ndarray:
        """Which people are on screen in some video, as bool [people]. The others only lend a face or voice."""
        return self.stratum_of_person != NONE

    @property
    def open_splits(self) -> list[int]:
        """The splits that have a share and so take people, in the order of preference."""
        return [split.value for split in _ORDER_OF_PREFERENCE if self.shares[split] > 0]

    def people_per_split(self, split_of_person: np.ndarray) -> np.ndarray:
        """How many people on screen a placement puts in each split, as int [splits]."""
        return one_hot(split_of_person[self.is_on_screen]).sum(axis=0)

    def kept_videos(self, split_of_person: np.ndarray) -> np.ndarray:
        """How many videos a placement keeps, as int [methods, splits]."""
        split_of_video = splits_of_videos(self.involved, split_of_person)
        return tally(self.method_of_video, split_of_video, (self.num_methods, NUM_SPLITS)).toarray()


def tolerance(num_people: float) -> float:
    """How many people a split may hold above or below its share of `num_people`."""
    return max(_TOLERATED_PEOPLE, _TOLERATED_SHARE * num_people)
