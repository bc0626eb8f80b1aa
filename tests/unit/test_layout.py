"""The package's layout: eight packages, each of which imports only those before it."""

import ast
import importlib.util
import re
from pathlib import Path

import pytest

import fairseq_levt

ROOT = Path(fairseq_levt.__file__).parent
ORDER = ["text", "files", "ops", "models", "decoding", "translation", "plugin", "cli"]
# What every package may take from the top level.
SHARED = {"errors", "__version__"}
# Only fairseq can open a checkpoint, so this module imports the plugin lazily, by its name.
EXCEPTIONS = {("translation/registration.py", "fairseq_levt.plugin")}


def imported_names(path):
    """Yield the dotted names that a file imports anywhere, or holds in strings for importlib."""
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w.]+", str(node.value)):
            yield str(node.value)


def test_the_top_level_holds_only_the_packages_and_three_modules():
    assert {path.name for path in ROOT.glob("*.py")} == {"__init__.py", "__main__.py", "errors.py"}
    assert {path.parent.name for path in ROOT.glob("*/*.py")} == set(ORDER)


@pytest.mark.parametrize("package", ORDER)
def test_a_package_imports_only_earlier_ones(package):
    allowed = {*ORDER[: ORDER.index(package) + 1], *SHARED}
    upward = {
        (path.relative_to(ROOT).as_posix(), name)
        for path in (ROOT / package).rglob("*.py")
        for name in imported_names(path)
        if name.startswith("fairseq_levt.") and name.split(".")[1] not in allowed
    }
    assert upward == {each for each in EXCEPTIONS if each[0].startswith(f"{package}/")}


def test_errors_imports_nothing_of_the_package():
    assert not [name for name in imported_names(ROOT / "errors.py") if "fairseq_levt" in name]


def test_each_folder_says_what_it_holds():
    for folder in {path.parent for path in ROOT.rglob("*.py")}:
        source = (folder / "__init__.py").read_text(encoding="utf-8")
        assert ast.get_docstring(ast.parse(source)), folder
