"""The manifest's `content_hash`."""

import hashlib
from typing import Any


def content_hash(file: Any) -> str:
    """Of a binary file's bytes, from its present position."""
    return hashlib.file_digest(file, "sha256").hexdigest()[:32]
