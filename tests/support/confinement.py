"""Surroundings in which a process can reach nothing outside, and in which every attempt leaves a trace."""

import functools
import os
import subprocess
from pathlib import Path

LOOPBACK = {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
OUTWARD_INTERFACE = "outward"
# In every Python process: refuse and note any connection or look-up that would leave the machine.
_WATCHER = """
import sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    else:
        return
    if host not in {allowed!r}:
        with open({log!r}, "a") as log:
            print(event, host, file=log)
        raise OSError("refused")

sys.addaudithook(watch)
"""
# A network whose default route is a cable with nothing at its other end. Ray would take that interface's address for
# its own, and whatever native code sends is counted there. Without IPv6 addresses the cable is otherwise silent.
_NETWORK = f"""
ip link set lo up
ip link add {OUTWARD_INTERFACE} type veth peer name nowhere
ip link set {OUTWARD_INTERFACE} addrgenmode none
ip link set nowhere addrgenmode none
ip link set {OUTWARD_INTERFACE} up
ip link set nowhere up
ip address add 192.0.2.1/24 dev {OUTWARD_INTERFACE}
ip route add default dev {OUTWARD_INTERFACE}
exec "$@"
"""


def watch_python(folder):
    """Confines every Python process that has `folder` on its path. Returns the file in which attempts appear."""
    log = folder / "contacts.txt"
    allowed = [*sorted(LOOPBACK), "localhost", None]
    (folder / "sitecustomize.py").write_text(_WATCHER.format(allowed=allowed, log=str(log)))
    return log


@functools.cache
def own_network():
    """What to put before a command to confine its native code too; nothing where the system does not allow that."""
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-ec", _NETWORK, "sh"]
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        return []
    return prefix


def bare_environment(folder):
    """This process's variables without Ray's, and without proxies, which lead outside by way of loopback.

    `folder` becomes the home, and comes first on Python's path.
    """
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("RAY_") and not name.lower().endswith("_proxy")
    }
    paths = [str(folder), str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
    return environment | {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "HOME": str(folder)}
