"""Compiles the CPU and CUDA libraries.

`setup.py` loads this file by its path, so it imports nothing from the package.
"""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import torch

SOURCES = Path(__file__).resolve().parent.parent / "csrc"
_SUFFIX = {"cpu": ".cpp", "cuda": ".cu"}
# The stable ABI of torch 2.10: the torch that builds and the torch that runs may differ.
_COMMON_FLAGS = ["-O3", "-std=c++17", "-DTORCH_TARGET_VERSION=0x020a000000000000"]


class BuildError(RuntimeError):
    """A compiler is missing or failed."""


def library_name(device_type: str) -> str:
    """Names a library after its sources, so that one built from older sources is never loaded."""
    digest = hashlib.sha256()
    for path in [*sorted(SOURCES.glob("*/*")), Path(__file__)]:
        digest.update(path.read_bytes())
    return f"_{device_type}_{digest.hexdigest()[:16]}"


def find_nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME")
    return shutil.which("nvcc", path=f"{home}/bin" if home else None)


def compile_command(device_type: str) -> list[str]:
    """The compiler, its flags and the sources; the caller adds what to produce."""
    include = f"-I{Path(torch.__file__).parent / 'include'}"
    sources = [str(path) for path in sorted(SOURCES.glob(f"bindings/*{_SUFFIX[device_type]}"))]
    compiler = _cxx() if device_type == "cpu" else _nvcc()
    return [*compiler, *_COMMON_FLAGS, include, f"-I{SOURCES}", *sources]


def build_library(device_type: str, output: Path) -> None:
    libraries = ["-ltorch_cpu", *(["-ltorch_cuda"] if device_type == "cuda" else [])]
    link = ["-shared", f"-L{Path(torch.__file__).parent / 'lib'}", *libraries]
    output.parent.mkdir(parents=True, exist_ok=True)
    command = [*compile_command(device_type), *link, "-o", str(output)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise BuildError(
            f"{command[0]} could not build the {device_type} kernels; set CXX or CUDA_HOME to a "
            f"C++17 toolchain that works with this torch. It said:\n{result.stderr[-2000:]}"
        )


def _cxx() -> list[str]:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(compiler[0]):
        raise BuildError(
            f"The kernels are not built and the C++ compiler '{compiler[0]}' was not found; "
            "install one (such as g++) or set CXX."
        )
    quiet = ["-Wno-psabi"] if sys.platform == "linux" else []
    return [*compiler, "-fPIC", "-fvisibility=hidden", "-ffp-contract=fast", *quiet]


def _nvcc() -> list[str]:
    nvcc = find_nvcc()
    if not nvcc:
        raise BuildError(
            "The CUDA kernels are not built and nvcc was not found; "
            "install the CUDA toolkit or set CUDA_HOME."
        )
    # all-major needs no visible GPU, and includes PTX for later ones.
    return [nvcc, "-arch=all-major", "-DUSE_CUDA", "-Xcompiler", "-fPIC,-fvisibility=hidden"]
