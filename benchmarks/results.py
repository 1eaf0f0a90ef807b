"""Raw results, stored with the machine that gave them."""

import json
import os
import platform
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent / "results"


def save(name: str, figures: dict[str, Any], *, folder: Path = FOLDER) -> Path:
    machine = {"platform": platform.machine(), "cores": os.cpu_count(), "python": platform.python_version()}
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{name}.json"
    file.write_text(json.dumps({"machine": machine, **figures}, indent=2, default=float) + "\n")
    return file


def load(name: str) -> dict[str, Any]:
    return json.loads((FOLDER / f"{name}.json").read_text())
