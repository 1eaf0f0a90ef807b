"""Keeping the process from forking while a loader's thread is at work.

Such a thread may hold a lock of OpenCV, of BLAS or of the S3 client. The child would inherit the lock but not the
thread, and so wait for ever.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Gate:
    """Lets any number of threads work, or one fork."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start open and empty, as in a forked child, which has none of its parent's threads."""
        self._changed = threading.Condition()
        self._working = 0
        self._waiting_forks = 0

    @contextmanager
    def working(self) -> Iterator[None]:
        """Wait until no fork is due, and hold back any that comes until the block ends."""
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting_forks)
            self._working += 1
        try:
            yield
        finally:
            with self._changed:
                self._working -= 1
                self._changed.notify_all()

    def close(self) -> None:
        """Let no more work begin, and wait for that which has."""
        with self._changed:
            self._waiting_forks += 1
            self._changed.wait_for(lambda: not self._working)

    def open(self) -> None:
        """Let work begin again, unless another fork is waiting."""
        with self._changed:
            self._waiting_forks -= 1
            self._changed.notify_all()


_gate = _Gate()
os.register_at_fork(before=_gate.close, after_in_parent=_gate.open, after_in_child=_gate.reset)

# A fork waits for every `with delaying_forks():` block that has begun. The block itself must not fork.
delaying_forks = _gate.working
