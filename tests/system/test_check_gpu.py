"""scripts/check-gpu, on a CPU, and without the optional packages."""

import os
import runpy
import subprocess
import sys

import pytest

from tests.commands import ROOT

SCRIPT = ROOT / "scripts" / "check-gpu"
OPTIONAL = (
    "ctranslate2 eflomal huggingface_hub language_tool_python libretranslatepy matplotlib openpyxl "
    "playwright pyicumessageformat starlette tokenizers transformers translate triton uvicorn"
).split()
HIDE_OPTIONAL = f"""
from importlib.machinery import PathFinder
find = PathFinder.find_spec
def find_spec(_, name, *rest):
    return None if name in {OPTIONAL} else find(name, *rest)
PathFinder.find_spec = classmethod(find_spec)
"""


@pytest.fixture
def run(tmp_path):
    """Runs Python so that it, and its children, cannot import the optional packages."""
    (tmp_path / "sitecustomize.py").write_text(HIDE_OPTIONAL)
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # Those packages bring plugins.
    settings = {"env": environment, "cwd": ROOT, "capture_output": True, "text": True}
    return lambda *arguments: subprocess.run([sys.executable, *arguments], **settings)


@pytest.mark.slow
def test_its_tests_are_collected(run):
    files = runpy.run_path(str(SCRIPT))["test_files"]()
    result = run("-m", "pytest", "--collect-only", "-q", "-k", "cuda", *files)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "test_align.py" in result.stdout and "test_ctc.py" in result.stdout


def test_a_part_that_meets_the_time_limit_fails(run, tmp_path):
    result = run(SCRIPT, "oracle", "file", "--device", "cpu", "--seconds", "1", "--out", tmp_path)
    assert result.returncode == 1
    assert "| oracle | FAILED: " in result.stdout
    assert "| file | FAILED: not run, for lack of time |" in result.stdout


@pytest.mark.long
def test_its_timings_run(run, tmp_path):
    parts = runpy.run_path(str(SCRIPT))["TIMINGS"]
    result = run(SCRIPT, *parts, "--device", "cpu", "--out", tmp_path)
    assert result.returncode == 0, result.stdout
    for peer in ("built-in", "autoregressive"):
        assert f"times as fast as {peer}" in result.stdout
