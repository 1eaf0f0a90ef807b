"""Computing a split, and extending one without moving anybody."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from ...core.arrays import NONE, encode, incidence, is_true, sizes
from ...core.errors import AvshardsError
from ..protocols import manipulation_array
from ..schema import SPLITS, UNUSED, with_columns
from .describe import awaiting_split, describe_split
from .leaks import find_leaks
from .official import Plan, plan_split
from .partition_group import Problem, video_splits
from .people_matrix import (
    LEFT_OUT,
    TEST,
    TRAIN,
    footage_groups,
    in_a_split,
    one_hot,
    people_by_video,
    shown_in,
    split_codes,
)
from .place_groups import place_people
from .record import SplitRecord, split_record, with_record
from .settings import SplitSettings

CROSSING = "its people are in different splits"
CLOSED = "its people are in a given split that does not list it"
DONOR_UNNAMED = "its donor is not named"
LISTED_UNUSED = "the list marks it so"
WITHDRAWN = "it turned out to share a person or footage with another split"


@dataclass(frozen=True)
class SplitResult:
    manifest: pa.Table
    notes: list[str]  # what was left out, what leaks and what could not be checked
    complete: bool = True  # no usable video is left without a split, and no listed one is unknown


def compute_split(manifest: pa.Table, settings: SplitSettings | None = None) -> SplitResult:
    """A new split, from the manifest's content, its face groups and the seed alone."""
    return extend_split(with_columns(begin_split(manifest, settings), face_group=manifest["face_group"]))


def begin_split(manifest: pa.Table, settings: SplitSettings | None = None) -> pa.Table:
    """`manifest` without labels or face groups, and with the record by which `extend_split` labels it."""
    settings = settings or SplitSettings()
    if settings.policy == "official" and manifest["official_split"].null_count == len(manifest):
        raise AvshardsError("These videos have no official split; use --policy strict, or --import a list.")
    official = settings.policy == "official" or settings.shares is None
    record = SplitRecord(settings.policy, settings.seed, settings.shares, official)
    blank = pa.nulls(len(manifest), pa.string())
    return with_record(with_columns(manifest, split=blank, unused_reason=blank, face_group=blank), record)


def extend_split(manifest: pa.Table) -> SplitResult:
    """Label the videos that have no split yet, by the recorded policy or else the default.

    No video goes from one split to another. Under `strict`, one that new knowledge shows to leak becomes unused.
    """
    record, notes = split_record(manifest) or SplitRecord(), []
    is_new = manifest["split"].null_count == len(manifest)
    has_own = manifest["official_split"].null_count < len(manifest)
    if is_new and has_own and record.official and record.policy in ("strict", "paper"):
        leaks = find_leaks(with_columns(manifest, split=manifest["official_split"]))
        leaks = [leak for leak in leaks if record.policy == "strict" or leak.kind == "on_screen"]
        if leaks:
            record = replace(record, official=False)
            notes.append(
                f"The dataset's own split leaks, so it is set aside. {leaks[0].message} "
                "`avshards split CACHE --policy official` uses it all the same."
            )
    if len(manifest):
        manifest = _label(manifest, record)
    manifest = with_record(manifest, record)
    return SplitResult(manifest, notes + describe_split(manifest), complete=not awaiting_split(manifest))


def _label(manifest: pa.Table, record: SplitRecord) -> pa.Table:
    labels, plan = split_codes(manifest["split"]), plan_split(manifest, record)
    reasons = manifest["unused_reason"].to_numpy().astype(object)
    videos, on_screen = _ties(manifest, record, labels)
    known, guarded = on_screen != NONE, record.policy in ("strict", "imported")

    def leave_out(rows: np.ndarray, reason: str) -> None:
        labels[rows], reasons[rows] = LEFT_OUT, reason

    # Under paper and official, the dataset's own labels bind nobody else.
    counted = np.ones(len(labels), bool) if guarded else plan.given == NONE
    homes = _homes(videos, np.where(counted, labels, NONE), on_screen)
    if record.policy == "strict":
        leave_out(in_a_split(labels) & _strays(videos, homes, labels), WITHDRAWN)
    if guarded:
        unnamed = is_true(manifest["donor_unnamed"]) & is_true(pc.is_valid(manifest["identity"]))
        leave_out((labels == NONE) & unnamed & (plan.own == NONE), DONOR_UNNAMED)

    given = (labels == NONE) & (plan.given != NONE)
    labels[given] = plan.given[given]
    leave_out(given & (labels == LEFT_OUT), LISTED_UNUSED)
    if guarded:
        homes = np.where(homes == NONE, _homes(videos, labels, on_screen), homes)
        leave_out(given & in_a_split(labels) & _strays(videos, homes, labels), CROSSING)

    waiting = (labels == NONE) & known
    if waiting.any():
        rows = waiting | (in_a_split(labels) & counted)
        methods = encode(manipulation_array(manifest).fill_null(""), sort=True)[0]
        strata = _strata(manifest, np.where(rows, on_screen, NONE), videos.shape[1])
        homes = place_people(Problem(videos[rows], methods[rows], strata, plan.shares, record.seed), homes)
        labels[waiting] = video_splits(videos[waiting], homes)
        crossing, closed = labels == NONE, (labels != NONE) & (plan.shares[np.minimum(labels, TEST)] == 0)
        leave_out(waiting & closed & ((plan.own == TRAIN) | (record.policy == "imported")), CLOSED)
        if record.policy == "imported":  # somebody whom the import put in two splits belongs to neither
            crossing |= videos @ ((videos.T @ one_hot(labels) > 0).sum(axis=1) > 1).astype(int) > 0
        leave_out(waiting & crossing, CROSSING)
    _keep_unchecked_training(labels, plan, known)
    names = pa.array([*SPLITS, UNUSED, None]).take(labels % (len(SPLITS) + 2))
    return with_columns(manifest, split=names, unused_reason=pa.array(reasons, pa.string()))


def _keep_unchecked_training(labels: np.ndarray, plan: Plan, known: np.ndarray) -> None:
    """With a test set of the dataset's own and nobody known to carve val by, its training videos stay such."""
    training = plan.own == TRAIN
    if TEST in plan.own and not (training & known).any():
        labels[training & (labels == NONE)] = TRAIN


def _ties(manifest: pa.Table, record: SplitRecord, labels: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """The people who must share each video's split, [videos, people], and the one on screen."""
    shown = shown_in(manifest)
    if record.policy == "official":  # with nobody named, an original and its fakes are the group
        shown = pc.coalesce(shown, manifest["original"], manifest["path"])
    cast, rows = people_by_video(manifest, seed=record.seed, shown=shown), np.arange(len(manifest))
    # An original, its fakes and their copies all take one person from among them, and so stay together.
    kin = footage_groups(manifest)
    is_derived = is_true(pc.is_valid(manifest["original"]))
    order = np.lexsort((cast.on_screen, is_derived, ~in_a_split(labels), cast.on_screen == NONE, kin))
    anchors = cast.on_screen[order[np.unique(kin[order], return_index=True)[1]]][kin]
    on_screen = np.where(cast.on_screen == NONE, anchors, cast.on_screen)
    if record.policy == "paper":
        return incidence(rows, on_screen, cast.involved.shape), on_screen
    return cast.involved.maximum(incidence(rows, anchors, cast.involved.shape)).tocsr(), on_screen


def _homes(videos: sparse.csr_array, labels: np.ndarray, on_screen: np.ndarray) -> np.ndarray:
    """int [people]: the split where each is most often on screen, or else involved. Training wins a tie."""
    sides = one_hot(labels)
    shown = incidence(np.arange(len(labels)), on_screen, videos.shape)
    votes = (shown.T @ sides) * (len(labels) + 1) + videos.T @ sides
    return np.where(votes.any(axis=1), votes.argmax(axis=1), NONE)


def _strays(videos: sparse.csr_array, homes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """bool [videos]: those that hold somebody whose home is another split."""
    return (sizes(videos) > 0) & (video_splits(videos, homes) != labels)


def _strata(manifest: pa.Table, on_screen: np.ndarray, people: int) -> np.ndarray:
    """int [people]: the demographic group of the videos that show each; NONE for those whom none shows."""
    groups = pc.binary_join_element_wise(manifest["race"].fill_null(""), manifest["gender"].fill_null(""), "/")
    strata = np.full(people, NONE)
    shown = on_screen != NONE
    np.maximum.at(strata, on_screen[shown], encode(groups, sort=True)[0][shown])
    return strata
