"""Keeping the Ray that starts here on loopback, behind a token, and from contacting anything.

Ray has no public option for some of this. So each guard is tried before Ray starts, and a Ray that it does not hold
is refused.
"""

import importlib.resources
import ipaddress
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NoReturn

from ...core.errors import AvshardsError
from ...core.scratch import scratch_folder

# What a refusal tells the user to install: the version in constraints.txt.
TESTED_RAY = "2.61.0"
# A socket's path holds 103 bytes on macOS, and Ray adds about 65 to that of its folder.
_LONGEST_SCRATCH = 24
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: loopback only, on every system
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
}
_LAUNCHER_FILE = "~/ray_bootstrap_config.yaml"
_HEAD_SOURCE = "dashboard/modules/usage_stats/usage_stats_head.py"
_REAL_HOME = "AVSHARDS_REAL_HOME"


@contextmanager
def private_environment() -> Iterator[Path]:
    """Apply the settings under which Ray listens on loopback alone, behind a token, and reports nothing.

    Yields a scratch folder for `private_head`. Raises if the installed Ray does not heed the settings.
    """
    # Imported before the settings apply, so that they do not stick to a later session on a real cluster.
    import ray  # noqa: F401

    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder("ray", _scratch_parent()))
        with using_internals():
            from ray._private import ray_constants

            _reload_authentication()  # fails, if it is going to, before there is anything to undo
            stack.callback(_reload_authentication)
            stack.enter_context(variables(**_PRIVATE, RAY_AUTH_TOKEN=secrets.token_hex(32)))
            _reload_authentication()
            # Ray reads these two from the environment only when it is imported.
            stack.enter_context(replaced(ray_constants, "ENABLE_RAY_CLUSTER", False))
            stack.enter_context(replaced(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
            _check_settings()
        yield scratch


@contextmanager
def private_head(scratch: Path) -> Iterator[None]:
    """Give the Ray head that starts within this block a home of its own. Raises if that would not keep it silent.

    A head asks three clouds' metadata addresses where it runs, unless its home holds a launcher file.
    """
    real_home = {_REAL_HOME: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()}
    with variables(HOME=str(scratch), **real_home):
        launcher_file = Path(_LAUNCHER_FILE).expanduser()
        launcher_file.write_text("{}\n")
        with using_internals():
            _check_launcher_file(launcher_file)
        yield


def restore_home() -> None:
    """In a worker that was started under `private_head`: take up the user's home again, for `~/.aws`."""
    if home := os.environ.get(_REAL_HOME):
        os.environ["HOME"] = home


def require_loopback(host: str) -> None:
    """Refuse a Ray that listens, or means to listen, on an IP address that other machines can reach."""
    address = ipaddress.ip_address(host.removeprefix("::ffff:"))  # gRPC gives an IPv4 address in IPv6's form
    if not address.is_loopback:
        _refuse(f"it listens on {address}, not on loopback alone")


@contextmanager
def using_internals() -> Iterator[None]:
    """Refuse a Ray that lacks a private name which this block uses, or that calls it differently."""
    try:
        yield
    except (ImportError, AttributeError, TypeError) as error:
        detail = str(error).partition("\n")[0]
        _refuse(f"its internals have changed ({detail})")


@contextmanager
def variables(**values: str) -> Iterator[None]:
    """Set environment variables, then put back these and no others."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


def _scratch_parent() -> str:
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    return parent if len(os.fsencode(parent)) <= _LONGEST_SCRATCH else "/tmp"


def _reload_authentication() -> None:
    """Make Ray read its mode and token from the environment again; it keeps the first that it saw."""
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()
    Config.initialize("")


def _check_settings() -> None:
    """Ask Ray what it makes of the private settings."""
    from ray._common.usage.usage_lib import usage_stats_enabled
    from ray._raylet import AuthenticationMode, get_authentication_mode  # type: ignore[attr-defined]
    from ray.util import get_node_ip_address

    require_loopback(get_node_ip_address())
    if get_authentication_mode() != AuthenticationMode.TOKEN:
        _refuse("it would not ask for a token")
    if usage_stats_enabled():
        _refuse("it would report usage statistics")


def _check_launcher_file(launcher_file: Path) -> None:
    """Take the head's step that may ask the metadata addresses, with a note in place of the requests."""
    from ray._common.usage import usage_lib

    # The head takes that step in a process of its own, so only its source tells which file it looks for.
    head_source = importlib.resources.files("ray") / _HEAD_SOURCE
    if not head_source.is_file() or _LAUNCHER_FILE not in head_source.read_text(encoding="utf-8"):
        _refuse("it has a new way to learn which cloud it runs on")

    has_asked = False

    def note_requests() -> str:
        nonlocal has_asked
        has_asked = True
        return "unknown"

    with replaced(usage_lib, "get_cloud_from_metadata_requests", note_requests):
        usage_lib.get_cluster_config_to_report(str(launcher_file))
    if has_asked:
        _refuse("it would ask cloud metadata addresses where it runs")


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Set an attribute, which must exist, then put it back."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _refuse(reason: str) -> NoReturn:
    installed = sys.modules["ray"].__version__
    raise AvshardsError(
        f"Ray {installed} cannot be kept private to this machine: {reason}. "
        f"Install one that can: pip install ray=={TESTED_RAY}"
    )
