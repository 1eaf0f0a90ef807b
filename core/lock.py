"""One writer for each cache, run, study or export, on a local disk, a shared disk or S3.

A writer leaves a lease in the folder and then looks for others', so of two that start together at least one sees the
other. Whether a lease's holder lives is told at once by a kernel lock where it ran on this machine, and otherwise by
watching it renew the lease. No two clocks are compared, and no lease outlives its holder.
"""

import fcntl
import json
import logging
import os
import socket
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .errors import AvshardsError
from .partial_files import remove_partial_files, target_of
from .storage import Location, Place

# How often a holder rewrites its lease.
RENEW_S = 5.0
# A lease that stays the same for this long has no holder. Six renewals allow for slow storage.
EXPIRY_S = 30.0
_PREFIX = ".writer-"
# A lease, and one that is being written.
LEASE_PREFIXES = (_PREFIX, f".{_PREFIX}")

logger = logging.getLogger(__name__)


class Lease:
    """A file that says who writes its folder, and changes with each renewal."""

    def __init__(self, folder: Location) -> None:
        self.file = folder / f"{_PREFIX}{uuid.uuid4().hex}.json"
        self._lost = False

    def check(self) -> None:
        """Raise if this process stood still for so long that another writer took over."""
        if self._lost:
            raise AvshardsError(f"Another writer has taken over {self.file.parent}, so this one stops.")

    def write(self) -> None:
        holder = {"host": socket.gethostname(), "pid": os.getpid(), "renewal": uuid.uuid4().hex}
        self.file.write_bytes(json.dumps(holder).encode())

    def renew_until(self, released: threading.Event) -> None:
        while not self._lost and not released.wait(RENEW_S):
            with suppress(OSError):  # the writer itself reports storage that stays down
                self._lost = not self.file.exists()
                if not self._lost:
                    self.write()


@contextmanager
def writer_lock(folder: Place) -> Iterator[Lease]:
    """Hold the right to write `folder`. What an earlier writer left half-written in it is cleared."""
    location = Location.of(folder)
    with ExitStack() as cleanup:
        if not location.is_s3 and not location.exists():
            Path(location.path).mkdir(parents=True, exist_ok=True)
            cleanup.callback(_remove_if_empty, Path(location.path))
        lease = Lease(location)
        cleanup.callback(_remove, lease.file)
        lock_file = cleanup.enter_context(_lock_file(lease.file).open("w"))
        with suppress(OSError):  # some network file systems have no locks; renewal covers them
            fcntl.flock(lock_file, fcntl.LOCK_EX)
        lease.write()

        released = threading.Event()
        renewer = threading.Thread(target=lease.renew_until, args=(released,), daemon=True)
        renewer.start()
        cleanup.callback(renewer.join)
        cleanup.callback(released.set)

        for entry in location.list():
            is_lease = entry.base_name.startswith(_PREFIX) and entry.extension == "json"
            if is_lease and entry.path != lease.file.path:
                _displace(location / entry.base_name)
        remove_partial_files(location)
        yield lease


def is_left_by_writer(name: str) -> bool:
    """Whether a file is a lease or half-written, and so no content of its folder."""
    return name.startswith(LEASE_PREFIXES) or target_of(name) is not None


def _displace(lease: Location) -> None:
    """Remove another writer's lease, or raise if that writer lives."""
    with suppress(FileNotFoundError):
        content = lease.read_bytes()
        holder = json.loads(content)
        name = f"process {holder['pid']} on {holder['host']}"
        alive = _holds_kernel_lock(lease, same_host=holder["host"] == socket.gethostname())
        if alive is None:
            logger.warning("Waiting up to %.0f s to see whether %s still writes %s.", EXPIRY_S, name, lease.parent)
            alive = _is_renewed_in_time(lease, content)
        if alive:
            raise AvshardsError(f"{lease.parent} has another writer, {name}; wait for it to end, or stop it.")
    _remove(lease)


def _is_renewed_in_time(lease: Location, content: bytes) -> bool:
    """Watch whether a lease comes to differ from `content` before it expires."""
    deadline = time.monotonic() + EXPIRY_S
    while lease.read_bytes() == content:
        if time.monotonic() >= deadline:
            return False
        time.sleep(RENEW_S / 10)
    return True


def _lock_file(lease: Location) -> Path:
    """The local file on which a lease's holder keeps a kernel lock."""
    if lease.is_s3:
        return Path(tempfile.gettempdir(), lease.name).with_suffix(".lock")
    return Path(lease.path).with_suffix(".lock")


def _holds_kernel_lock(lease: Location, *, same_host: bool) -> bool | None:
    """Whether a lease's holder still has its kernel lock.

    None where the kernel cannot tell: a shared disk may keep each machine's locks apart.
    """
    try:
        with _lock_file(lease).open("r+") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False if same_host else None


def _remove(lease: Location) -> None:
    with suppress(OSError):  # a lease left behind expires
        lease.delete()
        _lock_file(lease).unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
