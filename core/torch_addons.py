"""Whether torchaudio and torchvision suit the installed torch, and the command that mends them where they do not.

PyPI has one build of each, for one CUDA version. pip puts it beside any torch, where it may then fail to load.
"""

import importlib
import importlib.util
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from .errors import AvshardsError

Addon = Literal["torchaudio", "torchvision"]

_INDEXES = "https://download.pytorch.org/whl"
_INDEX_NAME = re.compile(r"cpu|xpu|cu\d+|rocm[\d.]+")
# These series use torch's stable interface, so they run beside later releases of torch too.
_STABLE_TORCHAUDIO = "2.11"
_STABLE_TORCHVISION = "0.29"
_STABLE_TORCHVISION_FROM_TORCH = (2, 14)
# Before that, torch 2.N.P needs torchvision 0.(N + 15).P.
_TORCHVISION_MINOR_AHEAD = 15
# This release alone also refuses a torch of another minor version of CUDA, such as cu132 for its own cu130.
_STRICT_TORCHAUDIO = (2, 11, 0)
_VERSION_LINE = re.compile(r"""^__version__ = ['"](?P<version>\d+\.\d+\.\d+.*)['"]""", re.MULTILINE)


@dataclass(frozen=True)
class _Build:
    release: tuple[int, ...]  # major, minor and patch
    tag: str  # such as cpu, cu128 or rocm7.1; empty on macOS and from conda

    @classmethod
    def of(cls, version: str) -> "_Build":
        """From text such as 2.13.0+cpu or 2.17.0a0+git1234."""
        public, _, tag = version.partition("+")
        numbers = re.findall(r"\d+", public)
        return cls(tuple(map(int, numbers[:3])), tag)

    @property
    def hardware(self) -> str:
        """The tag without CUDA's minor version, which as a rule need not agree between packages."""
        return re.sub(r"^(cu\d\d)\d$", r"\1", self.tag)


def check_addon(name: Addon) -> None:
    """Raise as `load_addon` does, before work that will need `name`.

    A build that is known to suit torch is not imported, so a process that needs no torch itself does not load it.
    """
    if not _is_known_to_suit(name):
        load_addon(name)


def load_addon(name: Addon) -> None:
    """Import `name`, or raise one line with the command that mends it, and the other addon too if that is broken."""
    import torch  # first, so that a fault of its own is not put down to the addon

    cause = _import_failure(name)
    if cause is None:
        return
    broken = [addon for addon in get_args(Addon) if addon == name or _import_failure(addon)]
    raise AvshardsError(
        f"{name} does not load beside torch {torch.__version__} ({cause}). "
        f"Install the matching build with: {mending_command(broken, torch.__version__)}"
    )


def mending_command(addons: Sequence[Addon], torch_version: str) -> str:
    """A shell command that replaces the addons in this environment and leaves torch as it is."""
    torch_build = _Build.of(torch_version)
    if importlib.util.find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install"]
    else:  # uv makes its environments without pip
        installer = ["uv", "pip", "install", "--python", sys.executable]
    requirements = [f"{addon}=={_matching_series(addon, torch_build)}.*" for addon in addons]
    # A torch from elsewhere has no index. The addons' CPU builds need none of its GPU libraries.
    index = torch_build.tag if _INDEX_NAME.fullmatch(torch_build.tag) else "cpu"
    return shlex.join(
        [*installer, "--force-reinstall", "--no-deps", *requirements, "--index-url", f"{_INDEXES}/{index}"]
    )


def _import_failure(name: Addon) -> str | None:
    try:
        importlib.import_module(name)
    except Exception as error:  # OSError, RuntimeError, ImportError or AttributeError, by the kind of mismatch
        # torch's "Could not load this library" has the missing one as its cause.
        return str(error.__cause__ or error).strip().partition("\n")[0]
    return None


def _matching_series(name: Addon, torch_build: _Build) -> str:
    """The start of the version numbers of `name` that run beside this torch."""
    if name == "torchaudio":
        return _STABLE_TORCHAUDIO
    if torch_build.release >= _STABLE_TORCHVISION_FROM_TORCH:
        return _STABLE_TORCHVISION
    _, minor, patch = torch_build.release
    return f"0.{minor + _TORCHVISION_MINOR_AHEAD}.{patch}"


def _is_known_to_suit(name: Addon) -> bool:
    torch_build = _installed_build("torch")
    build = _installed_build(name)
    if torch_build is None or build is None:
        return False
    if name == "torchaudio" and build.release == _STRICT_TORCHAUDIO:
        return build.tag == torch_build.tag
    series = tuple(map(int, _matching_series(name, torch_build).split(".")))
    return build.release[: len(series)] == series and build.hardware == torch_build.hardware


def _installed_build(package: str) -> _Build | None:
    """From the package's version.py, which is not run. The metadata of PyPI's wheels leaves the tag out."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return None
    file = Path(spec.origin).with_name("version.py")
    found = _VERSION_LINE.search(file.read_text(encoding="utf-8")) if file.is_file() else None
    return _Build.of(found["version"]) if found else None
