"""How much of a dataset's own split is taken as it stands, and what is left to divide."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...core.arrays import NONE
from .people_matrix import TEST, TRAIN, VAL, split_codes
from .record import SplitRecord
from .settings import parse_shares

# The part of a dataset's training people that becomes val where it has none. The SIMBA paper takes this of DeepSpeak.
CARVED_VAL_SHARE = 0.2


@dataclass(frozen=True)
class SplitPlan:
    """Which videos have their split from the dataset, and by what shares the others are divided."""

    official: np.ndarray  # int [videos]: the dataset's own split codes; all NONE where its split is not followed
    given: np.ndarray  # int [videos]: those of them that are final; NONE for the videos that are left to divide
    shares: np.ndarray  # float [splits], adding up to 1; 0 for a split that is closed to the divided videos


def plan_split(manifest: pa.Table, record: SplitRecord) -> SplitPlan:
    """Decide what is left to divide. The dataset's val and test stand, and one that it lacks is carved from the rest.

    Args:
        manifest: The videos, with any `official_split`.
        record: Gives the policy and the shares, and whether the dataset's own split is followed at all.
    """
    official = np.full(len(manifest), NONE)
    if record.official:
        official = split_codes(manifest["official_split"])
    shares = _shares_to_divide(record, official)

    is_official_train = official == TRAIN
    has_split_to_carve = shares[VAL] > 0 or shares[TEST] > 0
    # Where more videos are unlisted than listed for training, those few are meant as such, and the others are divided.
    is_mostly_unlisted = np.count_nonzero(official == NONE) > np.count_nonzero(is_official_train)
    if has_split_to_carve and not is_mostly_unlisted:
        return SplitPlan(official, given=np.where(is_official_train, NONE, official), shares=shares)
    return SplitPlan(official, given=official, shares=shares)


def _shares_to_divide(record: SplitRecord, official: np.ndarray) -> np.ndarray:
    """The shares of the videos that are left to divide, as float [splits]. A val or test that is given gets none."""
    shares = np.array(parse_shares(record.shares))
    if record.policy == "official" or TEST in official:
        shares[TEST] = 0
        if record.shares is None:
            shares[TRAIN] = 1 - CARVED_VAL_SHARE
            shares[VAL] = CARVED_VAL_SHARE
    if VAL in official:
        shares[VAL] = 0
    if not shares.any():
        shares[TRAIN] = 1
    return shares / shares.sum()
