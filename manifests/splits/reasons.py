"""Why a video is in none of train, val and test."""

from enum import StrEnum


class UnusedReason(StrEnum):
    """The values of the manifest's column `unused_reason`."""

    CROSSES_SPLITS = "its people are in different splits"
    SPLIT_IS_CLOSED = "its people are in a given split that does not list it"
    DONOR_UNNAMED = "its donor is not named"
    WITHDRAWN = "it turned out to share a person or footage with another split"
    LISTED_AS_UNUSED = "the list marks it so"
    NOT_LISTED = "the imported list does not name it"
