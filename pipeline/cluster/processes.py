"""The processes of the Ray that starts here: which they are, where they listen, and that none outlives the driver.

A driver that gets SIGKILL cannot clean up, so a small process, the sweeper, does that for it. The sweeper notes Ray's
processes while they start, and then waits on a pipe from the driver. When the driver says that it has ended, or the
pipe closes because it has died, the sweeper kills them.

Run as a script, this file is the sweeper, so it imports nothing from avshards.
"""

import os
import select
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

# Tells the sweeper Ray's folder. As an argument, the folder would mark the sweeper as one of Ray's processes.
_SCRATCH_VARIABLE = "AVSHARDS_RAY_SCRATCH"
# What the driver tells the sweeper.
_STARTED = b"started\n"
_ENDED = b"ended\n"
# How often the sweeper looks for new processes: a small share of the seconds that Ray takes to start, and several
# times what one look costs.
_LOOK_EVERY_S = 0.2


def ray_processes(scratch: Path, driver: psutil.Process | None = None) -> list[psutil.Process]:
    """The children of `driver`, by default this process, that were given Ray's folder, and their descendants."""
    driver = driver or psutil.Process()
    found = []
    for child in driver.children():
        with suppress(psutil.Error):  # it has ended, or runs as another user
            if any(str(scratch) in argument for argument in child.cmdline()):
                found += family_of(child.pid)
    return found


def family_of(process_id: int) -> list[psutil.Process]:
    """A process and its descendants; none if it has ended."""
    try:
        process = psutil.Process(process_id)
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def listening_hosts(processes: list[psutil.Process]) -> set[str]:
    """The IP addresses on which these processes accept connections."""
    hosts: set[str] = set()
    for process in processes:
        with suppress(psutil.Error):
            sockets = process.net_connections("tcp")
            hosts.update(socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN)
    return hosts


def kill(processes: Iterable[psutil.Process]) -> None:
    """End those that still run. psutil spares a process that has merely been given the same id since."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


class Sweeper:
    """The driver's handle on the sweeper."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process

    def stop_looking(self) -> None:
        """Say that Ray has started, so that there are no more processes to look for."""
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(_STARTED)


@contextmanager
def sweeper_of(scratch: Path) -> Iterator[Sweeper]:
    """Kill the processes of the Ray in `scratch` when the block ends, or when this process does, even by SIGKILL.

    Left alone, Ray's agents spend a minute trying to report that the driver has gone.
    """
    # `-P` keeps this folder's modules off the sweeper's path.
    command = [sys.executable, "-P", __file__, str(os.getpid())]
    environment = os.environ | {
        # The psutil in use may be the copy that Ray carries, which a new interpreter does not find.
        "PYTHONPATH": str(Path(psutil.__file__).parents[1]),
        _SCRATCH_VARIABLE: str(scratch),
    }
    process = subprocess.Popen(
        command,
        env=environment,
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of reach of Ctrl-C
    )
    try:
        yield Sweeper(process)
    finally:
        process.communicate(_ENDED)  # closing the pipe is not enough where a forked child holds it too


def _sweep(driver_pid: int, scratch: Path) -> None:
    """The sweeper's whole life."""
    driver = psutil.Process().parent()
    if driver is None or driver.pid != driver_pid:
        return  # it has ended already

    # Once the driver has gone, nothing tells its descendants from other processes, so they are noted beforehand.
    found: set[psutil.Process] = set()
    while True:
        has_message, _, _ = select.select([sys.stdin], [], [], _LOOK_EVERY_S)
        with suppress(psutil.Error):
            found.update(ray_processes(scratch, driver))
        if has_message:
            break
    if sys.stdin.buffer.readline() == _STARTED:
        sys.stdin.buffer.readline()  # returns when the driver writes again, or ends
    kill(found)


if __name__ == "__main__":
    _sweep(int(sys.argv[1]), Path(os.environ[_SCRATCH_VARIABLE]))
