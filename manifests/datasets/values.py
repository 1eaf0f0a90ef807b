"""Cells as people type them. Each parser returns None for "not known", and raises ValueError with what is allowed."""

from collections.abc import Callable
from typing import Any, TypeVar

from ..cells import parse_choice, parse_text
from ..paths import parse_path

T = TypeVar("T")

_LABELS = {
    **dict.fromkeys(["real", "genuine", "authentic", "bonafide", "bona-fide", "pristine", "original"], "real"),
    **dict.fromkeys(["fake", "deepfake", "spoof", "manipulated", "synthetic"], "fake"),
}
_TRUTH = {
    **dict.fromkeys(["true", "1", "yes", "y", "t", "wahr", "vrai"], True),
    **dict.fromkeys(["false", "0", "no", "n", "f", "falsch", "faux"], False),
}


def parse_label(cell: Any, *, fake_label: int | None = None) -> str | None:
    truth = _TRUTH.get((parse_text(str(cell)) or "").lower())
    if truth is None:
        return parse_choice(cell, _LABELS, "real, fake or empty")
    if fake_label is None:
        raise ValueError("datasets differ on which of 0 and 1 is fake, so say --fake-label 1 or --fake-label 0.")
    return "fake" if truth == fake_label else "real"


def parse_flag(cell: Any) -> bool | None:
    return parse_choice(cell, _TRUTH | {"fake": True, "real": False}, "true, false or empty")


def parse_video_path(cell: str) -> str:
    """For a release, whose videos are all MP4: anything else is a row of totals or a note."""
    if not cell.lower().endswith(".mp4"):
        raise ValueError("it must be a file name that ends in .mp4.")
    return parse_path(cell)


def parse_optional_path(cell: str) -> str | None:
    return parse_path(cell) if parse_text(cell) else None


def required(parse: Callable[[Any], T | None]) -> Callable[[Any], T]:
    """`parse`, for a cell that may not be empty."""

    def parse_present(cell: Any) -> T:
        value = parse(cell)
        if value is None:
            raise ValueError("it needs a value.")
        return value

    return parse_present
