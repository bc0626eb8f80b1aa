"""The package's layout: eight packages, each of which imports only those before it."""

import ast
import importlib.util
import re
from pathlib import Path

import pytest

import fairseq_levt

ROOT = Path(fairseq_levt.__file__).parent
ARCHITECTURE = ROOT.parent / "docs" / "architecture.md"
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


@pytest.mark.parametrize("family", ["insertion", "fertility"])
def test_only_a_familys_own_files_import_it(family):
    own = re.compile(rf"fairseq_levt\.(decoding|models)\.{family}\b")
    importers = {
        path.relative_to(ROOT).as_posix()
        for path in ROOT.rglob("*.py")
        if path.parent != ROOT / "models" / family and any(map(own.match, imported_names(path)))
    }
    section = ARCHITECTURE.read_text("utf-8").split("## A new family")[1].split("##")[0]
    listed = re.findall(r"^\| `([\w/]+\.py)`", section, re.MULTILINE)
    assert importers
    assert importers <= {name.replace("NAME", family) for name in listed}


def test_the_architecture_page_names_only_files_and_code_that_exist():
    names = set(re.findall(r"`([\w./]+)`", ARCHITECTURE.read_text("utf-8")))
    paths = {name for name in names if re.search(r"/|\.py$", name)}
    missing = {
        name
        for name in paths
        if "NAME" not in name and not ((ROOT / name).exists() or (ROOT.parent / name).exists())
    }
    source = "\n".join(
        path.read_text("utf-8") for path in [*ROOT.rglob("*.py"), *ROOT.rglob("*.h")]
    )
    words = set(re.findall(r"\w+", source))
    missing |= {name for name in names - paths if not words.issuperset(name.split("."))}
    assert not missing


def test_each_folder_says_what_it_holds():
    for folder in {path.parent for path in ROOT.rglob("*.py")}:
        source = (folder / "__init__.py").read_text(encoding="utf-8")
        assert ast.get_docstring(ast.parse(source)), folder
