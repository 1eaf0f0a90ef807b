"""The people of a list: its `identity` and `donors` columns."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection

from ...core.tables import Sheet
from ...core.text import examples
from ..cells import parse_text
from ..people import person
from .description import Description, showing


def read_people(sheet: Sheet, corpus: str | None) -> Description:
    """Who is in each row, with one spelling for each person, since two would let that person into two splits.

    Args:
        sheet: The list.
        corpus: The prefix for names that have none.

    Returns:
        The columns `identity` and `identities` for each row of `sheet`.
    """
    on_screen = sheet.parsed("identity", parse_text)
    known = {_folded(name) for name in set(on_screen) if name}
    donors = sheet.parsed("donors", lambda cell: _parse_donors(cell, known))

    spelling = _usual_spellings(on_screen, donors)
    notes = []
    respelt = [name for name, usual in spelling.items() if name != usual]
    if respelt:
        notes.append(f"Identities that differ only in letter case were taken as one person: {examples(respelt)}.")
    if corpus:
        spelling = {name: _with_corpus(usual, corpus) for name, usual in spelling.items()}

    rows = []
    for name, donor_names in zip(on_screen, donors, strict=True):
        identity = spelling[name] if name else None
        rows.append(showing(identity, [spelling[donor] for donor in donor_names]))
    return Description(rows, notes)


def _usual_spellings(on_screen: list[str | None], donors: list[list[str]]) -> dict[str, str]:
    """For each name as typed, the spelling of that person which is on screen most often."""
    appearances = Counter(name for name in on_screen if name)
    names = set(appearances).union(*donors)
    most_frequent_first = sorted(names, key=lambda name: (-appearances[name], name))
    usual_by_folded: dict[str, str] = {}
    spelling = {}
    for name in most_frequent_first:
        spelling[name] = usual_by_folded.setdefault(_folded(name), name)
    return spelling


def _with_corpus(name: str, corpus: str) -> str:
    has_corpus = ":" in name
    return name if has_corpus else person(corpus, name)


def _parse_donors(cell: str, known: Collection[str]) -> list[str]:
    """The names in a cell.

    `;` and `|` always part names. Commas and spaces may be inside one, as in `Lee, Ann`, so `known` decides: it holds
    the folded names of those on screen.
    """
    pieces: list[str] = []
    for part in re.split(r"[;|]", cell):
        is_one_person = _folded(part.strip()) in known
        pieces += [part] if is_one_person else part.split(",")

    names = []
    for piece in pieces:
        # pandas saves a list of names as ['ann', 'bo'].
        names += _split_at_spaces(piece.strip(" []'\""), known)
    return [name for name in map(parse_text, names) if name]


def _split_at_spaces(text: str, known: Collection[str]) -> list[str]:
    """The words of `text` where one of them is a known person and the whole is not; otherwise the whole."""
    if _folded(text) in known:
        return [text]
    words = [word.strip("'\"") for word in text.split()]
    if any(_folded(word) in known for word in words):
        return words
    return [text]


def _folded(name: str) -> str:
    """What all spellings of a name have in common."""
    return unicodedata.normalize("NFKC", name).casefold()
