"""Temporary folders that a later run clears if their own run was killed."""

import fcntl
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Marks a folder as ours. The kernel keeps a lock on it for as long as the folder's run lives.
_OWNER_FILE = ".avshards-owner"


@contextmanager
def scratch_folder(prefix: str, parent: str | None = None) -> Iterator[Path]:
    """A folder that lasts as long as the block, in `parent` or the system's place. Dead runs' there are cleared."""
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        for neighbour in folder.parent.glob(f"{prefix}*"):
            if _is_abandoned(neighbour):
                shutil.rmtree(neighbour, ignore_errors=True)

        with (folder / _OWNER_FILE).open("wb", buffering=0) as owner:
            # The name comes after the lock, so a folder that is new, or on a disk without locks, is never cleared.
            with suppress(OSError):
                fcntl.flock(owner, fcntl.LOCK_EX)
                owner.write(_mark(folder))
            yield folder


def _is_abandoned(folder: Path) -> bool:
    try:
        if folder.lstat().st_uid != os.getuid():
            return False
        with (folder / _OWNER_FILE).open("rb+") as owner:
            if owner.read() != _mark(folder):
                return False
            fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _mark(folder: Path) -> bytes:
    """What the owner file holds.

    It names the host, since a shared disk may keep each machine's locks apart. It names the folder, since one that a
    user has copied or renamed, to keep its logs, is no longer ours.
    """
    return os.fsencode(f"{socket.gethostname()}\n{folder.name}")
