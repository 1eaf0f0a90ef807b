"""Small JSON files, read into dataclasses that pydantic checks, and written back."""

import json
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from .storage import Location

T = TypeVar("T")


def load_record(kind: type[T], stored: Any) -> T:
    """Turn parsed JSON into `kind`: a dataclass, or a list of them, with all that is nested in it.

    Raises:
        ValueError: One line that names the first entry which is missing, unknown or of the wrong type. An unknown
            entry is refused because writing the record back would lose it.
    """
    try:
        return TypeAdapter(kind).validate_python(stored, extra="forbid")
    except ValidationError as error:
        first = error.errors()[0]
        entry = ".".join(map(str, first["loc"])) or "the content"
        raise ValueError(f"{entry}: {first['msg']}") from error


def write_json(file: Location, content: Any) -> None:
    """Write `content` indented, for people to read too."""
    file.write_bytes(json.dumps(content, indent=2).encode() + b"\n")
