"""Making a job's ending tell the truth, whether a signal asked for it or Ray brought it about."""

import math
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any, TypeVar

from ...core.errors import AvshardsError

T = TypeVar("T")

_INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM)
# How long an interruption may wait to be passed on: too short for a person to notice.
_LOOK_EVERY_S = 0.1
# For a driver that waits on a lost head in native code. Its last writes get less, and schedulers give a job 30 s.
_TIME_TO_END_S = 28

# Set within `interruptible`, since a library may swallow the exception or raise another in its place.
_interrupted = threading.Event()


@contextmanager
def interruptible() -> Iterator[None]:
    """Take SIGTERM for Ctrl-C. After either, a failure of the block is a KeyboardInterrupt too.

    A second Ctrl-C cuts the saving of work short. A second SIGTERM does not: one order often arrives twice, once for
    the process and once for its group.
    """

    def interrupt(number: int, frame: FrameType | None) -> None:
        is_repeat = _interrupted.is_set()
        _interrupted.set()
        if number == signal.SIGINT or not is_repeat:
            raise KeyboardInterrupt

    heeded = [number for number in _INTERRUPTIONS if signal.getsignal(number) != signal.SIG_IGN]
    try:
        with _handling(heeded, interrupt):
            yield
    except Exception as error:
        if _interrupted.is_set():
            raise KeyboardInterrupt from error
        raise
    finally:
        _interrupted.clear()


@contextmanager
def interruptions_held() -> Iterator[Callable[[], bool]]:
    """Put an interruption off until the block ends, and yield a function that tells whether one is waiting.

    A second Ctrl-C is not put off.
    """
    handlers = {number: handler for number in _INTERRUPTIONS if callable(handler := signal.getsignal(number))}
    waiting: list[signal.Signals] = []

    def hold(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in waiting:
            raise KeyboardInterrupt
        waiting.append(signal.Signals(number))

    try:
        with _handling(list(handlers), hold):
            yield lambda: bool(waiting) or _interrupted.is_set()
    finally:
        if waiting:
            handlers[waiting[0]](waiting[0], None)
    if _interrupted.is_set():
        raise KeyboardInterrupt


def run_watched(job: Callable[[], T]) -> T:
    """Run `job` in a child process, and return or raise what it does. For a job that joins a cluster.

    When Ray loses its head or its node, its native code ends the driver with status 1, which no handler can prevent and
    which here means "finished". Only another process can say what has happened.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    driver = context.Process(target=_drive, args=(job, sender))
    with receiver, interruptions_held() as is_interrupted:
        with sender:
            driver.start()
        try:
            outcome = _outcome_of(driver, receiver, is_interrupted)
        finally:
            driver.kill()
            driver.join()

    if isinstance(outcome, BaseException):
        raise outcome
    if outcome is None:
        sys.stderr.write("\n")  # the dead driver has left the line of its progress bar open
        cause = "Ray lost the cluster's head or this node"
        if driver.exitcode and driver.exitcode < 0:
            cause = f"The job was ended by {signal.Signals(-driver.exitcode).name}, perhaps for want of memory"
        raise AvshardsError(f"{cause}. Finished shards are kept; run the same command again.")
    return outcome


def _outcome_of(driver: BaseProcess, receiver: Connection, is_interrupted: Callable[[], bool]) -> Any:
    """Wait for what the driver sends, and pass an interruption on. None if it sends nothing."""
    deadline = math.inf
    while not receiver.poll(_LOOK_EVERY_S):
        if time.monotonic() > deadline:
            return None
        if is_interrupted():
            driver.terminate()  # each time, since a child that has only just begun misses it
            deadline = min(deadline, time.monotonic() + _TIME_TO_END_S)
    try:
        return receiver.recv()
    except EOFError:
        return None


def _drive(job: Callable[[], Any], sender: Connection) -> None:
    """The child of `run_watched`."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        with interruptible():
            outcome = job()
    except BaseException as error:
        error.add_note(traceback.format_exc())  # a traceback is not pickled
        outcome = error
    sys.stdout.flush()
    sys.stderr.flush()
    sender.send(outcome)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGKILL)


@contextmanager
def _handling(numbers: list[signal.Signals], handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # only that one has handlers
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
