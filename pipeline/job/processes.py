"""The processes of the Ray that starts here: which they are, where they listen, and that none outlives the driver.

Run as a script, this file is the sweeper that `sweeper_of` starts, so it imports nothing from avshards.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


def ray_processes(scratch: Path) -> list[psutil.Process]:
    """This process's children that were given Ray's folder, and their descendants; never the caller's own."""
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):  # it has ended, or runs as another user
            if any(str(scratch) in argument for argument in child.cmdline()):
                found += [child, *child.children(recursive=True)]
    return found


def listening_hosts(processes: list[psutil.Process]) -> set[str]:
    """The IP addresses on which these processes accept connections."""
    hosts: set[str] = set()
    for process in processes:
        with suppress(psutil.Error):
            sockets = process.net_connections("tcp")
            hosts.update(socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN)
    return hosts


def kill(processes: list[psutil.Process]) -> None:
    """End those that still run. psutil spares a process that has merely been given the same id since."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


@contextmanager
def sweeper_of(processes: list[psutil.Process]) -> Iterator[None]:
    """Kill these processes when the block ends, or when this process does, even by SIGKILL.

    Left alone, Ray's agents spend a minute trying to report that the driver has gone.
    """
    command = [sys.executable, "-P", __file__, *(str(process.pid) for process in processes)]
    # The psutil in use may be the copy that Ray carries, which a new interpreter does not find.
    environment = os.environ | {"PYTHONPATH": str(Path(psutil.__file__).parents[1])}
    sweeper = subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of reach of Ctrl-C
    )
    try:
        yield
    finally:
        sweeper.communicate(b"\n")  # closing the pipe is not enough where a forked child holds it too


def _sweep(pids: list[int]) -> None:
    processes = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(pid))
    sys.stdin.readline()  # returns when the driver writes, or ends
    kill(processes)


if __name__ == "__main__":
    _sweep([int(pid) for pid in sys.argv[1:]])
