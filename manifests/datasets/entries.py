"""Reading JSON metadata entry by entry, so that a bad one is named."""

import functools
import json
from collections.abc import Callable
from typing import Any, TypeVar

from ...core.errors import AvshardsError
from ...core.storage import Location
from ...core.tables import read_text
from ...core.text import examples
from .description import Row

T = TypeVar("T")


def read_entries(file: Location, describe: Callable[[Any, Any], T]) -> list[T]:
    """`describe(name, entry)` for each entry of an object, or `describe(number, entry)` for each of a list."""

    def without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries = dict(pairs)
        if len(entries) < len(pairs):
            for name, entry in pairs:
                if entries[name] != entry:
                    raise AvshardsError(f"{file} has two different entries for {name!r}; keep one of the two.")
        return entries

    try:
        content = json.loads(read_text(file), object_pairs_hook=without_conflicts)
    except ValueError as error:
        raise AvshardsError(f"{file} is not valid JSON: {error}.") from None
    if not isinstance(content, dict | list):
        raise AvshardsError(f"{file} holds neither a list nor an object.")
    described = []
    for name, entry in content.items() if isinstance(content, dict) else enumerate(content, 1):
        try:
            described.append(describe(name, entry))
        except KeyError as error:
            raise AvshardsError(f"{file}, entry {name!r}: it has no {error}.") from None
        except (ValueError, TypeError, AttributeError) as error:
            raise AvshardsError(f"{file}, entry {name!r}: {str(error).rstrip('.')}.") from None
    return described


def field(entry: dict[str, Any], name: str, parse: Callable[[str], T]) -> T:
    """A field through one of the parsers of cells; an absent one is an empty cell."""
    value = entry.get(name)
    try:
        return _parsed(parse, "" if value is None else str(value).strip())
    except ValueError as error:
        raise ValueError(f"{name} is {'absent' if value is None else repr(value)}; {error}") from None


@functools.lru_cache(1024)
def _parsed(parse: Callable[[str], Any], text: str) -> Any:
    """Labels, splits and originals repeat from entry to entry."""
    return parse(text)


def without_repeats(rows: list[Row], notes: list[str]) -> list[Row]:
    """One row per path. A later row must repeat the first exactly."""
    first: dict[str, Row] = {}
    repeated = set()
    for row in rows:
        if (earlier := first.setdefault(row["path"], row)) is not row:
            if earlier != row:
                raise AvshardsError(f"The metadata has two different entries for {row['path']!r}; keep one of the two.")
            repeated.add(row["path"])
    if repeated:
        notes.append(f"{len(repeated):,} videos have duplicate entries, each counted once: {examples(repeated)}.")
    return list(first.values())
