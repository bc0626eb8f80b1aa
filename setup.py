"""Builds the compiled libraries. pyproject.toml holds everything else.

The distribution in runtime/ uses this file too. Its build environment has no torch, so it gets only
the native runtime.
"""

import contextlib
import runpy
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# The package is not installed yet, so its build module is loaded by its path.
kernels = runpy.run_path(str(Path(__file__).parent / "fairseq_levt" / "ops" / "build.py"))
device_types = ["runtime"]
# Without a suitable nvcc the CUDA library is left out, and the first use of a GPU says why.
with contextlib.suppress(ImportError, kernels["BuildError"]):
    import torch

    device_types += ["cpu"]
    device_types += ["cuda"] if torch.version.cuda and kernels["find_nvcc"]() else []
libraries = {f"fairseq_levt.{kernels['library_name'](kind)}": kind for kind in device_types}


class BuildKernels(build_ext):
    """Compiles each library with the same command that a build on first use runs."""

    def build_extension(self, extension: Extension) -> None:
        output = Path(self.get_ext_fullpath(extension.name))
        try:
            kernels["build_library"](libraries[extension.name], output)
        except kernels["BuildError"] as error:
            raise SystemExit(f"fairseq-levt: error: {error}") from None


setup(
    # The libraries use no Python API, so one wheel serves every Python.
    ext_modules=[Extension(name, sources=[], py_limited_api=True) for name in libraries],
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp310"}, "build_ext": {"parallel": 2}},
)
