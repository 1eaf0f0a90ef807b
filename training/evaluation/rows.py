"""The rows that evaluation and prediction return, as dictionaries. Importing them loads no library."""

from enum import StrEnum
from typing import TypedDict


class Grouping(StrEnum):
    """The ways in which videos are grouped, which the column `by` holds."""

    OVERALL = "overall"  # the one group "all"
    MANIPULATION = "manipulation"  # the fakes of one manipulation, against all reals
    FACES = "faces"  # the number of face tracks
    PERTURBATION = "perturbation"  # "none", and "both" for an augmenter with a distractor
    AUGMENTER = "augmenter"
    DISTRACTOR = "distractor"


class GroupKey(TypedDict):
    """What tells a row of the metrics from the others."""

    by: str  # a `Grouping`
    group: str
    trimmed: bool  # whether the silence at both ends was cut


class Figures(TypedDict):
    """How well one group of videos was scored. Shares run from 0 to 1; `_low` and `_high` bound a 95% interval."""

    videos: int
    reals: int
    fakes: int
    auc: float | None
    auc_low: float | None
    auc_high: float | None
    ap: float | None  # average precision
    ap_low: float | None
    ap_high: float | None
    accuracy: float | None
    accuracy_low: float | None
    accuracy_high: float | None
    log_loss: float | None
    weighted_precision_10: float | None  # the DFDC paper's, at a recall of 10%
    weighted_precision_50: float | None
    weighted_precision_90: float | None
    reason: str | None  # why some of the above are None


class MetricsRow(GroupKey, Figures):
    """A row of `Evaluation.metrics`, whose columns are these keys in this order."""


class Summary(TypedDict):
    """An evaluation without its per-video tables, as metrics.json holds it."""

    split: str
    protocol: str
    total: int  # the split's videos under the protocol
    scored: int
    left_out: dict[str, int]  # by reason
    notes: list[str]
    metrics: list[MetricsRow]


class PredictionRow(TypedDict):
    """A row of the table that `predict` returns. A video that could not be scored has an error, and no scores."""

    path: str
    status: str  # a `Status`, as a manifest would have it
    score: float | None  # the probability that the video is fake
    predicted_fake: bool | None
    score_trimmed: float | None
    predicted_fake_trimmed: bool | None
    track: int | None  # the face that gave the untrimmed score
    num_tracks: int | None
    error: str | None
