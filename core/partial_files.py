"""Clearing what a killed writer left half-written."""

import re
from collections.abc import Collection

from .storage import PARTIAL_SUFFIX, Location

# As `Location.create` names them. Copying tools use the same suffix, and their files are not ours to delete.
_PARTIAL_NAME = re.compile(rf"\.(?P<target>[^.].*)\.[0-9a-f]{{8}}{re.escape(PARTIAL_SUFFIX)}")


def target_of(name: str) -> str | None:
    """The file that a partial file was to become; None for any other name."""
    match = _PARTIAL_NAME.fullmatch(name)
    return match["target"] if match else None


def remove_partial_files(folder: Location, *, of: Collection[str] | None = None) -> None:
    """Delete the partial files in `folder`, or only those `of` these names. Nobody may still be writing them."""
    if folder.is_s3:  # an upload leaves none
        return
    for entry in folder.list():
        target = target_of(entry.base_name)
        if target is not None and (of is None or target in of):
            (folder / entry.base_name).delete()
