"""Stored work leaves by one door. A new call that deletes or moves a file needs a reason here."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]
DELETING = {"delete", "delete_file", "delete_dir", "delete_dir_contents", "unlink", "rmtree", "rmdir", "move", "rename"}
ALLOWED = {
    "pipeline/job/discarding.py": "shards and their records, once each sample has a checked successor",
    "core/partial_files.py": "what a killed writer left half-written",
    "core/storage.py": "the operation itself, and a failed write's own partial file",
    "core/scratch.py": "the temporary folders of runs that have died",
    "core/lock.py": "leases, and a folder that it made and nobody filled",
    "pipeline/shards/exporting.py": "the tars of an export that did not finish, which are copies",
    "training/evaluation/plots.py": "an earlier evaluation's figure",
    "training/ranks.py": "a rank's outcome, within its scratch folder",
}


def deletes(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            is_of_files = owner != "np" and (node.attr in DELETING or f"{owner}.{node.attr}" == "os.remove")
            if is_of_files:
                return True
        elif isinstance(node, ast.ImportFrom) and node.module in ("os", "shutil"):
            imported = {name.name for name in node.names}
            if imported & {*DELETING, "remove"}:
                return True
    return False


def test_only_the_named_modules_delete_or_move_files():
    files = [
        file for layer in ("core", "manifests", "pipeline", "training", "cli") for file in (ROOT / layer).rglob("*.py")
    ]
    assert {str(file.relative_to(ROOT)) for file in files if deletes(file)} == ALLOWED.keys()
