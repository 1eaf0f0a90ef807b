"""What each release stored, unpacked into another folder than the one where `tests/released/make.py` made it."""

import json
import tarfile
from pathlib import Path

ARCHIVES = sorted((Path(__file__).parents[1] / "released").glob("*.tar.xz"))
# The flags with which the archives' runs and studies were made.
TRAINING = [
    *("--size", "small", "--frames", 4, "--step", 2, "--batch-size", 4, "--learning-rate", 0.003),
    *("--gpus", 0, "--precision", "float32"),
]


def unpack(archive, folder):
    """The unpacked folder, and what the release found in it."""
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    unpacked = folder / archive.name.removesuffix(".tar.xz")
    return unpacked, json.loads((unpacked / "expected/expected.json").read_text())


def written(folder):
    """When each file was last written."""
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}
