"""Short digests, which tell whether a stored result still belongs to what is asked for."""

import dataclasses
import hashlib
from typing import Any

import pyarrow as pa

from .settings import defining_values


def content_hash(file: Any) -> str:
    """The manifest's `content_hash`: of a binary file's bytes, from its present position."""
    return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def digest_of(*parts: object) -> str:
    """Ten hex digits. Users' folders are named by these, so what a part counts by must never change.

    A table counts by its values, settings by those that define them, and anything else by its `repr`.
    """
    digest = hashlib.blake2b(digest_size=5)
    for part in parts:
        if isinstance(part, pa.Table):
            for name in part.column_names:
                digest.update(repr((name, part[name].to_pylist())).encode())
        else:
            digest.update(f"({_spelled(part)},)".encode())
    return digest.hexdigest()


def _spelled(part: object) -> str:
    if not dataclasses.is_dataclass(part):
        return repr(part)
    values = ", ".join(f"{name}={value!r}" for name, value in defining_values(part).items())
    return f"{type(part).__name__}({values})"
