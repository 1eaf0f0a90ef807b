"""Making a job's ending tell the truth, whether a signal asked for it or Ray brought it about.

An interruption is Ctrl-C or SIGTERM. A command runs within `interruptible`, which turns either into KeyboardInterrupt.
Code that must not be cut short runs within `interruptions_held`, which raises that only at its end. And `run_watched`
keeps a process outside the job, to report an ending that the job had no chance to report itself.
"""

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
_Handler = Callable[[int, FrameType | None], Any]

_INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM)
# How long an interruption may wait to be passed on: too short for a person to notice.
_LOOK_EVERY_S = 0.1
# An interrupted driver is killed after this long, since it may be stuck in native code, waiting for a lost head. It is
# more than the driver allows its last writes, and less than the 30 s that schedulers give a job.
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
        if number == signal.SIGTERM and is_repeat:
            return
        raise KeyboardInterrupt

    # A signal that is ignored stays so, as Ctrl-C is for a job that a shell has put in the background.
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

    At the end the signal goes to the handler that it would have reached. A second Ctrl-C is not put off.
    """
    usual_handlers = _python_handlers()
    waiting: list[signal.Signals] = []

    def hold(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in waiting:
            raise KeyboardInterrupt
        waiting.append(signal.Signals(number))

    def is_interrupted() -> bool:
        return len(waiting) > 0 or _interrupted.is_set()

    try:
        with _handling(list(usual_handlers), hold):
            yield is_interrupted
    finally:
        if waiting:
            first_signal = waiting[0]
            usual_handler = usual_handlers[first_signal]
            usual_handler(first_signal, None)
    if _interrupted.is_set():  # an earlier one, whose exception a library has swallowed
        raise KeyboardInterrupt


def run_watched(job: Callable[[], T]) -> T:
    """Run `job` in a child process, and return or raise what it does. For a job that joins a cluster.

    When Ray loses its head or its node, its native code ends the driver with status 1, which no handler can prevent and
    which here means "finished". Only another process can say what has happened.

    Raises:
        AvshardsError: The child ended without a result.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    driver = context.Process(target=_drive, args=(job, sender))
    with receiver, interruptions_held() as is_interrupted:
        with sender:  # closed here, so that the pipe ends when the child does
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
        raise AvshardsError(f"{_cause_of_death(driver)}. Finished shards are kept; run the same command again.")
    return outcome


def _cause_of_death(driver: BaseProcess) -> str:
    if driver.exitcode is not None and driver.exitcode < 0:  # minus the number of the signal that ended it
        return f"The job was ended by {signal.Signals(-driver.exitcode).name}, perhaps for want of memory"
    return "Ray lost the cluster's head or this node"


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
    """Run `job` as the child of `run_watched`, and send back its result or its exception."""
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
    """Wait for the parent to end, and then kill this process, so that killing the command stops its job."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGKILL)


def _python_handlers() -> dict[signal.Signals, _Handler]:
    """The handler of each interruption that has one, and is not ignored or left to the system."""
    handlers: dict[signal.Signals, _Handler] = {}
    for number in _INTERRUPTIONS:
        handler = signal.getsignal(number)
        if callable(handler):
            handlers[number] = handler
    return handlers


@contextmanager
def _handling(numbers: list[signal.Signals], handler: _Handler) -> Iterator[None]:
    """Give these signals to `handler` within the block."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # only that one has handlers
            for number in numbers:
                previous_handler = signal.signal(number, handler)
                stack.callback(signal.signal, number, previous_handler)
        yield
