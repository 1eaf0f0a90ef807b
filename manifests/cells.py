"""The cells of a table as people type them. A parser returns None for "not known"."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")

# How people and their tools write "not known", in lower case.
_UNKNOWN = {"", "-", "–", "?", "n/a", "#n/a", "<na>", "null", "none", "unknown", "[]", "\\n"}
# Na and Nan are also names, so these count only as R and pandas spell them.
_UNKNOWN_AS_SPELT = ("NA", "NaN", "nan")
_SPREADSHEET_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!")
# What pasting and fixed-width exports leave behind, and nobody sees.
_INVISIBLE = re.compile("[\0\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def parse_text(cell: str) -> str | None:
    """One spelling for text that looks the same, since two spellings of a name would be two people.

    Raises:
        ValueError: The cell holds a spreadsheet's error, such as #REF!.
    """
    if cell in _SPREADSHEET_ERRORS:
        raise ValueError("that is a spreadsheet's error; type the value itself.")
    visible = unicodedata.normalize("NFKC", _INVISIBLE.sub("", cell))
    text = " ".join(visible.split())
    if text.lower() in _UNKNOWN or text in _UNKNOWN_AS_SPELT:
        return None
    return without_decimal(text)


def parse_choice(cell: Any, choices: Mapping[str, T], allowed: str | None = None) -> T | None:
    """The value that a cell stands for.

    Args:
        cell: The cell, in any letter case.
        choices: The value of each spelling, by its lower case.
        allowed: How an error words the choices. By default it lists them all.

    Raises:
        ValueError: The cell is none of the choices. The message says what is allowed.
    """
    text = parse_text(str(cell))
    if text is None:
        return None
    if text.lower() not in choices:
        allowed = allowed or f"one of {', '.join(choices)}"
        raise ValueError(f"it must be {allowed}.")
    return choices[text.lower()]


def without_decimal(name: str) -> str:
    """`12` for `12.0`, which is how pandas saves whole numbers in a column with gaps."""
    number = name.removesuffix(".0")
    return number if number.isdecimal() else name
