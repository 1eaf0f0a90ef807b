"""Reading JSON metadata entry by entry, so that a bad one is named."""

import functools
import json
from collections.abc import Callable
from typing import Any, TypeVar

from ...core.errors import AvshardsError
from ...core.storage import Location
from ...core.tables import read_text

T = TypeVar("T")

# What a dataset's JSON says about one video, before it is checked.
Entry = dict[str, Any]


def read_entries(file: Location, describe: Callable[[Any, Any], T]) -> list[T]:
    """Read each entry of a JSON file.

    Args:
        file: Holds an object or a list.
        describe: Takes an entry's name, or in a list its number from 1, and the entry.

    Returns:
        What `describe` returns for each entry.

    Raises:
        AvshardsError: The file is not such JSON, or `describe` fails on an entry, which the message names.
    """
    content = _read_json(file)
    if isinstance(content, list):
        content = dict(enumerate(content, 1))
    if not isinstance(content, dict):
        raise AvshardsError(f"{file} holds neither a list nor an object.")

    described = []
    for name, entry in content.items():
        try:
            described.append(describe(name, entry))
        except KeyError as error:
            raise AvshardsError(f"{file}, entry {name!r}: it has no {error}.") from None
        except (ValueError, TypeError, AttributeError) as error:
            problem = str(error).rstrip(".")
            raise AvshardsError(f"{file}, entry {name!r}: {problem}.") from None
    return described


def parse_field(entry: Entry, name: str, parse: Callable[[str], T]) -> T:
    """An entry's field through one of the parsers of cells. An absent field is an empty cell.

    Raises:
        ValueError: `parse` refuses the value. The message names the field.
    """
    value = entry.get(name)
    cell = "" if value is None else str(value).strip()
    try:
        return _parse_cached(parse, cell)
    except ValueError as error:
        shown = "absent" if value is None else repr(value)
        raise ValueError(f"{name} is {shown}; {error}") from None


@functools.lru_cache(1024)
def _parse_cached(parse: Callable[[str], Any], cell: str) -> Any:
    """Labels, splits and originals repeat from entry to entry, so each is parsed once."""
    return parse(cell)


def _read_json(file: Location) -> Any:
    """A file's JSON. Of two values under one name, `json` would silently take the last, so they must agree."""

    def checked_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values = dict(pairs)
        if len(values) < len(pairs):
            for name, value in pairs:
                if values[name] != value:
                    raise AvshardsError(f"{file} has two different entries for {name!r}; keep one of the two.")
        return values

    try:
        return json.loads(read_text(file), object_pairs_hook=checked_object)
    except ValueError as error:
        raise AvshardsError(f"{file} is not valid JSON: {error}.") from None
