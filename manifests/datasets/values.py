"""Labels, flags and paths as people type them.

As in `cells.py`, a parser returns None for "not known", and raises ValueError with what is allowed.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from ..cells import parse_choice, parse_text
from ..paths import parse_path
from ..schema import Label

T = TypeVar("T")

_LABEL_BY_SPELLING = {
    **dict.fromkeys(["real", "genuine", "authentic", "bonafide", "bona-fide", "pristine", "original"], Label.REAL),
    **dict.fromkeys(["fake", "deepfake", "spoof", "manipulated", "synthetic"], Label.FAKE),
}
# Spreadsheets save truth values in their own language.
_TRUTH_BY_SPELLING = {
    **dict.fromkeys(["true", "1", "yes", "y", "t", "wahr", "vrai"], True),
    **dict.fromkeys(["false", "0", "no", "n", "f", "falsch", "faux"], False),
}
_FLAG_BY_SPELLING = _TRUTH_BY_SPELLING | {"fake": True, "real": False}


def parse_label(cell: str, *, fake_label: int | None = None) -> Label | None:
    """A label given as a word, or as 0 or 1, in which case `fake_label` must say which of the two means fake."""
    text = parse_text(cell) or ""
    is_one = _TRUTH_BY_SPELLING.get(text.lower())
    if is_one is None:
        return parse_choice(cell, _LABEL_BY_SPELLING, "real, fake or empty")
    if fake_label is None:
        raise ValueError("datasets differ on which of 0 and 1 is fake, so say --fake-label 1 or --fake-label 0.")
    number = 1 if is_one else 0
    return Label.FAKE if number == fake_label else Label.REAL


def parse_flag(cell: str) -> bool | None:
    """A truth value. Under a header such as `audio_fake`, the words fake and real serve too."""
    return parse_choice(cell, _FLAG_BY_SPELLING, "true, false or empty")


def parse_lower_text(cell: str) -> str | None:
    """Text in which letter case means nothing, such as a method's name."""
    text = parse_text(cell)
    return text.lower() if text else None


def parse_video_path(cell: str) -> str:
    """The path of a video in a release. Those are all MP4, so anything else is a row of totals or a note."""
    if not cell.lower().endswith(".mp4"):
        raise ValueError("it must be a file name that ends in .mp4.")
    return parse_path(cell)


def parse_optional_path(cell: str) -> str | None:
    """A path in a cell that may be empty."""
    return parse_path(cell) if parse_text(cell) else None


def required(parse: Callable[[Any], T | None]) -> Callable[[Any], T]:
    """`parse`, for a cell that may not be empty."""

    def parse_present(cell: Any) -> T:
        value = parse(cell)
        if value is None:
            raise ValueError("it needs a value.")
        return value

    return parse_present
