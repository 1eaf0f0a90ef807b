"""Cells as people type them. Each parser returns None for "not known", and raises ValueError with what is allowed."""

import posixpath
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ...core.storage import S3
from .description import without_decimal

T = TypeVar("T")

_UNKNOWN = {"", "-", "–", "?", "n/a", "#n/a", "<na>", "null", "none", "unknown", "[]", "\\n"}
_SPREADSHEET_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!")
# What pasting and fixed-width exports leave behind, and nobody sees.
_INVISIBLE = re.compile("[\0\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_LABELS = {
    **dict.fromkeys(["real", "genuine", "authentic", "bonafide", "bona-fide", "pristine", "original"], "real"),
    **dict.fromkeys(["fake", "deepfake", "spoof", "manipulated", "synthetic"], "fake"),
}
_TRUTH = {
    **dict.fromkeys(["true", "1", "yes", "y", "t", "wahr", "vrai"], True),
    **dict.fromkeys(["false", "0", "no", "n", "f", "falsch", "faux"], False),
}
_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    "unused": "unused",
}


def parse_text(cell: str) -> str | None:
    """One spelling for text that looks the same, since two spellings of a name would be two people."""
    if cell in _SPREADSHEET_ERRORS:
        raise ValueError("that is a spreadsheet's error; type the value itself.")
    cell = " ".join(unicodedata.normalize("NFKC", _INVISIBLE.sub("", cell)).split())
    # Na and Nan are also names, so only the spellings of R and pandas count.
    return None if cell.lower() in _UNKNOWN or cell in ("NA", "NaN", "nan") else without_decimal(cell)


def parse_choice(cell: Any, choices: Mapping[str, T], allowed: str | None = None) -> T | None:
    text = parse_text(str(cell))
    if text is None:
        return None
    if text.lower() not in choices:
        raise ValueError(f"it must be {allowed or 'one of ' + ', '.join(choices)}.")
    return choices[text.lower()]


def parse_label(cell: Any, *, fake_label: int | None = None) -> str | None:
    truth = _TRUTH.get((parse_text(str(cell)) or "").lower())
    if truth is None:
        return parse_choice(cell, _LABELS, "real, fake or empty")
    if fake_label is None:
        raise ValueError("datasets differ on which of 0 and 1 is fake, so say --fake-label 1 or --fake-label 0.")
    return "fake" if truth == fake_label else "real"


def parse_flag(cell: Any) -> bool | None:
    return parse_choice(cell, _TRUTH | {"fake": True, "real": False}, "true, false or empty")


def parse_split(cell: Any) -> str | None:
    return parse_choice(cell, _SPLITS, "train, val, test or empty")


def parse_path(cell: str) -> str:
    """Forward slashes and no detours, so that one file has one spelling."""
    if not cell or "\0" in cell:
        raise ValueError("every row needs the path of its video.")
    if cell.startswith(S3):
        return cell
    if "://" in cell:
        raise ValueError("it must be a file's path or an s3:// address.")
    return posixpath.normpath(cell.replace("\\", "/"))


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
