"""The installed packages never import the tools for patching that belong to tests."""

import ast
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
TEST_TOOLS = {"unittest", "mock", "pytest"}


def imported_packages(file):
    """The top-level packages that a file imports anywhere, inside functions too."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_the_source_imports_no_test_tool():
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"].values()
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    assert files
    assert [file for file in files if TEST_TOOLS.intersection(imported_packages(file))] == []
