"""How much of a dataset's own split is taken as it stands, and what is left to divide."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...core.arrays import NONE
from .people_matrix import TEST, TRAIN, VAL, split_codes
from .record import SplitRecord
from .settings import parse_shares

# The paper's share of DeepSpeak's training videos.
CARVED_VAL = 0.2


@dataclass(frozen=True)
class Plan:
    own: np.ndarray  # int [videos]: the dataset's labels, where they are followed
    given: np.ndarray  # int [videos]: those that are final; NONE for the videos that are left to divide
    shares: np.ndarray  # float [3], by which those are divided


def plan_split(manifest: pa.Table, record: SplitRecord) -> Plan:
    """The dataset's val and test stand, and whichever of them it lacks is carved from its other videos."""
    own = split_codes(manifest["official_split"]) if record.official else np.full(len(manifest), NONE)
    shares = np.array(parse_shares(record.shares))
    if record.policy == "official" or TEST in own:
        shares = shares * [1, 1, 0] if record.shares else np.array([1 - CARVED_VAL, CARVED_VAL, 0])
    if VAL in own:
        shares[VAL] = 0
    if not shares.any():
        shares[TRAIN] = 1
    # Where most videos have no label, those marked as training are meant as such.
    train_stands = not shares[TRAIN + 1 :].any() or (own == NONE).sum() > (own == TRAIN).sum()
    return Plan(own, own if train_stands else np.where(own == TRAIN, NONE, own), shares / shares.sum())
