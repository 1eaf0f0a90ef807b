"""The layers and the rooms within them import in one direction, and the light ones stay light."""

import ast
import graphlib
import subprocess
import sys
import tomllib
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["core", "manifests", "pipeline", "training", "cli"]


def imported_by(layer):
    for path in (ROOT / layer).rglob("*.py*"):
        if path.suffix == ".pyc":
            continue
        package = ".".join(["avshards", *path.relative_to(ROOT).parent.parts])
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from ((path, f"{module}.{alias.name}") for alias in node.names)


def loaded_by(code):
    listing = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules, file=sys.stderr)"
    return set(
        subprocess.run([sys.executable, "-c", listing], capture_output=True, text=True, check=True).stderr.split()
    )


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_a_layer_imports_none_above_it(layer):
    banned = [f"avshards.{above}." for above in LAYERS[LAYERS.index(layer) + 1 :]]
    if layer == "manifests":
        banned += ["torch.", "torchaudio.", "torchvision.", "av.", "ray."]
    assert [(path, name) for path, name in imported_by(layer) if f"{name}.".startswith(tuple(banned))] == []


def room_of(module):
    """A layer's folder, or a module that lies loose in the layer: the first two names after `avshards`."""
    return ".".join(module.split(".")[1:3])


def test_no_rooms_import_each_other():
    needs = {}
    for layer in LAYERS:
        for path, name in imported_by(layer):
            room = room_of(".".join(["avshards", *path.relative_to(ROOT).with_suffix("").parts]))
            if name.startswith("avshards.") and room_of(name) != room:
                needs.setdefault(room, set()).add(room_of(name))
    order = list(graphlib.TopologicalSorter(needs).static_order())  # raises on a cycle, and names it
    assert order.index("core.storage") < order.index("manifests.store") < order.index("pipeline.shards")


def test_manifests_load_no_heavy_library():
    loaded = loaded_by("from avshards.manifests import audit_manifest, compute_split, query, scan")
    assert not loaded & {"torch", "ray", "av"}


def test_training_from_a_cache_loads_neither_ray_nor_pyav():
    loaded = loaded_by("from avshards.training import clip_loader, evaluate, train")
    assert "torch" in loaded
    assert not loaded & {"ray", "av"}


def test_help_loads_no_heavy_library():
    loaded = loaded_by("from avshards.cli.main import main; main(['--help'])")
    assert "avshards.cli.train" in loaded
    assert not loaded & {"numpy", "pyarrow", "torch", "ray", "av", "duckdb", "pydantic"}


def test_the_version_is_the_projects(cli):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert cli("--version") == (0, f"avshards {project['version']}\n", "")


def test_checking_a_sound_installation_loads_no_torch():
    checks = "check_addon('torchaudio'); check_addon('torchvision')"
    assert "torch" not in loaded_by(f"from avshards.core.torch_addons import check_addon; {checks}")


def test_the_face_detector_loads_no_torchvision():
    loaded = loaded_by("from avshards.pipeline.faces.networks import Network; Network('pnet', 'cpu')")
    assert not loaded & {"torchvision", "torch._dynamo"}


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT) for layer in LAYERS for path in (ROOT / layer).rglob("*.py")}
    assert {".".join(["avshards", *folder.parts]) for folder in folders} == set(listed)
