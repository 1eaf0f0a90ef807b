"""The limit on how many of a loader's threads compute at once, kept sound across a fork."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Cores:
    """`count` turns at computing. A copy in another process has all of its own free."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.free = threading.Semaphore(count)
        with _forking:
            _living.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Cores, (self.count,)

    @contextmanager
    def taken(self) -> Iterator[None]:
        with self.free:
            yield

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Within `taken`: let another thread compute while this one waits."""
        self.free.release()
        try:
            yield
        finally:
            self.free.acquire()


_living: weakref.WeakSet[Cores] = weakref.WeakSet()
_forking = threading.Lock()
_paused: list[threading.Semaphore] = []  # once for each turn that a fork holds


def _pause() -> None:
    """Wait until no thread computes. One that did might hold a lock of OpenCV or BLAS, which nobody would release."""
    _forking.acquire()
    for cores in list(_living):
        for _ in range(cores.count):
            cores.free.acquire()
            _paused.append(cores.free)


def _resume_in_parent() -> None:
    while _paused:
        _paused.pop().release()
    _forking.release()


def _resume_in_child() -> None:
    """The inherited semaphores would hand their turns to threads that are not there."""
    _paused.clear()
    for cores in _living:
        cores.free = threading.Semaphore(cores.count)
    _forking.release()


os.register_at_fork(before=_pause, after_in_parent=_resume_in_parent, after_in_child=_resume_in_child)
