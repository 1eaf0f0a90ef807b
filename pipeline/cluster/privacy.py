"""Keeping the Ray that starts here on loopback, behind a token, and from contacting anything.

Left to itself, a Ray head listens on every interface, reports usage statistics, and asks three clouds' metadata
addresses where it runs. `private_environment` stops the first two, and `private_head` the third.

Ray has no public option for some of this, and a later version may change what we rely on. So each guard is tried
before Ray starts, and a Ray that gets past one is refused.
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
from ...core.overrides import environment_variables, replaced_attribute
from ...core.scratch import scratch_folder

# What a refusal tells the user to install: the version in constraints.txt.
TESTED_RAY = "2.61.0"
# A socket's path holds 103 bytes on macOS, and Ray adds about 65 to that of its folder.
_LONGEST_SCRATCH_PARENT_BYTES = 24
# Too many to guess: 256 bits.
_TOKEN_BYTES = 32
_PRIVATE_VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: loopback only, on every system
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # without this, a head still sends one report
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the current folder
    "RAY_AUTH_MODE": "token",
}
# A head that finds this file of Ray's cluster launcher reads its cloud from there, and asks nobody.
_LAUNCHER_FILE = "~/ray_bootstrap_config.yaml"
# The module that looks for that file, within Ray's package.
_HEAD_SOURCE = "dashboard/modules/usage_stats/usage_stats_head.py"
# Carries the user's home to the workers, which inherit the head's false one.
_REAL_HOME_VARIABLE = "AVSHARDS_REAL_HOME"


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
            token = secrets.token_hex(_TOKEN_BYTES)
            stack.enter_context(environment_variables(**_PRIVATE_VARIABLES, RAY_AUTH_TOKEN=token))
            _reload_authentication()
            # Ray reads these two from the environment only when it is imported.
            stack.enter_context(replaced_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False))
            stack.enter_context(replaced_attribute(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
            _check_settings()
        yield scratch


@contextmanager
def private_head(scratch: Path) -> Iterator[None]:
    """Give the Ray head that starts within this block a home of its own. Raises if that would not keep it silent.

    A head asks three clouds' metadata addresses where it runs, unless its home holds a launcher file.
    """
    real_home = {
        _REAL_HOME_VARIABLE: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),  # or Ray's processes would miss what `pip install --user` installed
    }
    with environment_variables(HOME=str(scratch), **real_home):
        launcher_file = Path(_LAUNCHER_FILE).expanduser()
        launcher_file.write_text("{}\n")
        with using_internals():
            _check_launcher_file(launcher_file)
        yield


def restore_home() -> None:
    """Give a worker that was started under `private_head` the user's home again. Any other process keeps its own."""
    home = os.environ.get(_REAL_HOME_VARIABLE)
    if home:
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
        first_line, _, _ = str(error).partition("\n")
        _refuse(f"its internals have changed ({first_line})")


def _scratch_parent() -> str:
    """The folder for temporary files, unless its path is too long for Ray's sockets."""
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    if len(os.fsencode(parent)) > _LONGEST_SCRATCH_PARENT_BYTES:
        return "/tmp"
    return parent


def _reload_authentication() -> None:
    """Make Ray read its mode and token from the environment again; it keeps the first that it saw."""
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()
    Config.initialize("")


def _check_settings() -> None:
    """Ask Ray what it makes of the private settings, and refuse it if it ignores one."""
    from ray._common.usage.usage_lib import usage_stats_enabled
    from ray._raylet import AuthenticationMode, get_authentication_mode  # type: ignore[attr-defined]
    from ray.util import get_node_ip_address

    require_loopback(get_node_ip_address())
    if get_authentication_mode() != AuthenticationMode.TOKEN:
        _refuse("it would not ask for a token")
    if usage_stats_enabled():
        _refuse("it would report usage statistics")


def _check_launcher_file(launcher_file: Path) -> None:
    """Refuse a Ray that would ask the metadata addresses despite the launcher file.

    This runs the head's own code for that decision, with a function that only takes note in place of the requests.
    """
    from ray._common.usage import usage_lib

    # The head runs that code in a process of its own, so only its source tells which file it looks for.
    head_source = importlib.resources.files("ray") / _HEAD_SOURCE
    if not head_source.is_file() or _LAUNCHER_FILE not in head_source.read_text(encoding="utf-8"):
        _refuse("it has a new way to learn which cloud it runs on")

    has_asked = False

    def note_requests() -> str:
        nonlocal has_asked
        has_asked = True
        return "unknown"

    with replaced_attribute(usage_lib, "get_cloud_from_metadata_requests", note_requests):
        usage_lib.get_cluster_config_to_report(str(launcher_file))
    if has_asked:
        _refuse("it would ask cloud metadata addresses where it runs")


def _refuse(reason: str) -> NoReturn:
    installed = sys.modules["ray"].__version__
    raise AvshardsError(
        f"Ray {installed} cannot be kept private to this machine: {reason}. "
        f"Install one that can: pip install ray=={TESTED_RAY}"
    )
