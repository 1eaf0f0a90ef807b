"""Giving each video its split, or the reason why it is unused.

What is settled comes first: the splits that videos have already, and then those that the dataset gives. These fix the
splits of their people. Everybody else is placed around them, and each remaining video follows its people.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import NONE, encode, is_true
from ..protocols import manipulation_array
from ..schema import with_columns
from .official import plan_split
from .people_matrix import TEST, TRAIN, SplitCode, in_a_split, in_several_splits, involves_any, split_codes, split_names
from .place_people import place_people
from .problem import PlacementProblem
from .reasons import UnusedReason
from .record import SplitRecord
from .ties import crosses_splits, find_ties, splits_of_people, splits_of_videos


def assign_videos(manifest: pa.Table, record: SplitRecord) -> pa.Table:
    """Fill the columns `split` and `unused_reason` of the videos that have no split.

    Args:
        manifest: At least one video.
        record: The policy, seed and shares.

    Returns:
        The manifest with those columns. A video stays without a split where nothing tells who is in it.
    """
    assignment = _Assignment(manifest, record)
    if record.policy == "strict":
        assignment.withdraw_leaking_videos()
    if record.admits_no_new_leaks:
        assignment.leave_out_unnamed_donors()
    assignment.adopt_given_splits()
    assignment.divide_remaining_videos()
    assignment.keep_undividable_training_videos()
    return assignment.to_manifest()


class _Assignment:
    """A split in the making. Each step settles some more videos."""

    def __init__(self, manifest: pa.Table, record: SplitRecord) -> None:
        self.manifest = manifest
        self.record = record
        self.plan = plan_split(manifest, record)
        self.split_of_video = split_codes(manifest["split"])
        self.unused_reasons = manifest["unused_reason"].to_numpy().astype(object)
        self.ties = find_ties(manifest, record, self.split_of_video)

        # Whether a video's split decides that of its people, bool [videos]. A policy that tolerates leaks takes the
        # dataset's given splits as they are, and divides the other videos without regard to them.
        if record.admits_no_new_leaks:
            self.binds_its_people = np.ones(len(manifest), bool)
        else:
            self.binds_its_people = self.plan.given == NONE
        binding_splits = np.where(self.binds_its_people, self.split_of_video, NONE)
        self.split_of_person = splits_of_people(self.ties, binding_splits)

    def withdraw_leaking_videos(self) -> None:
        """Take out of their split the stored videos that new names, face groups or hashes tie to another."""
        self._leave_out(self._crosses_splits(), UnusedReason.WITHDRAWN)

    def leave_out_unnamed_donors(self) -> None:
        """Leave out the new fakes whose donor is not named, since that person could be in any split.

        Two kinds stay: those that the dataset's own split lists, and those that name nobody at all. A split by face
        claims nothing about donors.
        """
        names_person_on_screen = is_true(self.manifest["identity"].is_valid())
        hides_donor = is_true(self.manifest["donor_unnamed"]) & names_person_on_screen
        is_unlisted = self.plan.official == NONE
        self._leave_out(self._has_no_split() & hides_donor & is_unlisted, UnusedReason.DONOR_UNNAMED)

    def adopt_given_splits(self) -> None:
        """Put the new videos whose split the dataset gives into that split."""
        is_adopted = self._has_no_split() & (self.plan.given != NONE)
        self.split_of_video[is_adopted] = self.plan.given[is_adopted]
        self._leave_out(is_adopted & (self.plan.given == SplitCode.UNUSED), UnusedReason.LISTED_AS_UNUSED)
        if not self.record.admits_no_new_leaks:
            return
        # Their people follow them, except those who have a split already. Then it is the video that gives way.
        implied_splits = splits_of_people(self.ties, self.split_of_video)
        self.split_of_person = np.where(self.split_of_person == NONE, implied_splits, self.split_of_person)
        self._leave_out(is_adopted & self._crosses_splits(), UnusedReason.CROSSES_SPLITS)

    def divide_remaining_videos(self) -> None:
        """Place everybody who has no split yet, and give each remaining video the split that all its people have."""
        is_remaining = self._has_no_split() & (self.ties.on_screen != NONE)
        if not is_remaining.any():
            return
        self.split_of_person = place_people(self._placement_problem(is_remaining), self.split_of_person)
        self.split_of_video[is_remaining] = splits_of_videos(self.ties.involved[is_remaining], self.split_of_person)
        self._leave_out(is_remaining & self._has_no_split(), UnusedReason.CROSSES_SPLITS)
        self._leave_out(is_remaining & self._intrudes_on_closed_split(), UnusedReason.SPLIT_IS_CLOSED)

        if self.record.policy == "imported":
            # Somebody whom the imported lists put in two splits belongs to neither.
            is_in_several = in_several_splits(self.ties.involved, self.split_of_video)
            involves_such_a_person = involves_any(self.ties.involved, is_in_several)
            self._leave_out(is_remaining & involves_such_a_person, UnusedReason.CROSSES_SPLITS)

    def keep_undividable_training_videos(self) -> None:
        """Keep the dataset's training videos in train, if it has a test set and nobody is known to carve a val by."""
        is_official_train = self.plan.official == TRAIN
        shows_somebody = self.ties.on_screen != NONE
        can_carve_val = (is_official_train & shows_somebody).any()
        if TEST in self.plan.official and not can_carve_val:
            self.split_of_video[is_official_train & self._has_no_split()] = TRAIN

    def to_manifest(self) -> pa.Table:
        reasons = pa.array(self.unused_reasons, pa.string())
        return with_columns(self.manifest, split=split_names(self.split_of_video), unused_reason=reasons)

    def _placement_problem(self, is_remaining: np.ndarray) -> PlacementProblem:
        """The problem of placing the remaining videos' people. Videos that are in a split count towards its share."""
        is_settled = in_a_split(self.split_of_video) & self.binds_its_people
        is_counted = is_remaining | is_settled
        # Reals have no manipulation, and get a number of their own.
        methods, _ = encode(manipulation_array(self.manifest).fill_null(""), sort=True)
        on_screen = np.where(is_counted, self.ties.on_screen, NONE)
        return PlacementProblem(
            involved=self.ties.involved[is_counted],
            method_of_video=methods[is_counted],
            stratum_of_person=_demographic_strata(self.manifest, on_screen, self.ties.num_people),
            shares=self.plan.shares,
            seed=self.record.seed,
        )

    def _intrudes_on_closed_split(self) -> np.ndarray:
        """Which videos are in a split that has no share, and may not join it, as bool [videos].

        Such a split was given whole. An imported one takes no further video. A dataset's own takes those of its people
        that the dataset does not list, but never one that it lists for training.
        """
        closed_splits = np.flatnonzero(self.plan.shares == 0)
        is_in_closed_split = np.isin(self.split_of_video, closed_splits)
        if self.record.policy == "imported":
            return is_in_closed_split
        return is_in_closed_split & (self.plan.official == TRAIN)

    def _has_no_split(self) -> np.ndarray:
        return self.split_of_video == NONE

    def _crosses_splits(self) -> np.ndarray:
        return crosses_splits(self.ties, self.split_of_person, self.split_of_video)

    def _leave_out(self, is_chosen: np.ndarray, reason: UnusedReason) -> None:
        self.split_of_video[is_chosen] = SplitCode.UNUSED
        self.unused_reasons[is_chosen] = reason.value


def _demographic_strata(manifest: pa.Table, on_screen: np.ndarray, num_people: int) -> np.ndarray:
    """Number the pairs of race and gender, and give each person's, as int [people]. NONE for those never on screen."""
    race = manifest["race"].fill_null("")
    gender = manifest["gender"].fill_null("")
    stratum_of_video, _ = encode(pc.binary_join_element_wise(race, gender, "/"), sort=True)
    shows_somebody = on_screen != NONE
    stratum_of_person = np.full(num_people, NONE)
    # Where a person's videos disagree, taking the highest makes the order of the rows play no part.
    np.maximum.at(stratum_of_person, on_screen[shows_somebody], stratum_of_video[shows_somebody])
    return stratum_of_person
