"""torchaudio and torchvision as they behave beside a torch that they were not built for."""

import sys

from avshards.pipeline.media import mel


def install_unsuitable(name, folder, monkeypatch, *, tag="cu92"):
    """Hide the real package behind a build whose library does not load, for this process alone."""
    package = folder / "unsuitable" / name
    package.mkdir(parents=True)
    version = {"torchaudio": "2.11.0", "torchvision": "0.29.0"}[name]
    (package / "version.py").write_text(f"__version__ = '{version}+{tag}'\n")
    (package / "__init__.py").write_text("import torch\ntorch.ops.load_library('/nonexistent/libcudart.so.9')\n")
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.delitem(sys.modules, name, raising=False)
    mel._bands.cache_clear()
