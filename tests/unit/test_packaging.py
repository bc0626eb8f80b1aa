"""The runtime distribution must stay the full one, less torch and fairseq."""

from pathlib import Path

import pytest

tomllib = pytest.importorskip("tomllib")  # Python 3.10 lacks it.

ROOT = Path(__file__).parents[2]
FULL, RUNTIME = (
    tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))
    for folder in (ROOT, ROOT / "runtime")
)


def without_torch_and_fairseq(requirements):
    return [line for line in requirements if not line.startswith(("torch", "fairseq"))]


def test_the_runtime_needs_everything_but_torch_and_fairseq():
    for table, key in (("project", "dependencies"), ("build-system", "requires")):
        assert RUNTIME[table][key] == without_torch_and_fairseq(FULL[table][key])
    full, runtime = (each["project"]["optional-dependencies"] for each in (FULL, RUNTIME))
    for extra in runtime.keys() - {"pretrained"}:  # Only training needs all of transformers.
        assert runtime[extra] == full[extra]


def test_both_distributions_hold_the_same_package():
    assert RUNTIME["tool"]["setuptools"] == FULL["tool"]["setuptools"]
    for key in ("license", "requires-python", "dynamic", "scripts"):
        assert RUNTIME["project"][key] == FULL["project"][key]
    for name in ("fairseq_levt", "setup.py", "LICENSE"):
        assert (ROOT / "runtime" / name).samefile(ROOT / name)
