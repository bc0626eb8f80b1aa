"""Compiles the libraries: torch's operations for the `cpu` and for `cuda`, and the `runtime`.

`setup.py` loads this file by its path, so it imports nothing from the package. The runtime
needs no torch, so that is imported only where it is used.
"""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "csrc"
_SUFFIX = {"cpu": ".cpp", "cuda": ".cu"}
# The stable ABI of torch 2.10: the torch that builds and the torch that runs may differ.
_COMMON_FLAGS = ["-O3", "-std=c++17", "-DTORCH_TARGET_VERSION=0x020a000000000000"]


class BuildError(RuntimeError):
    """A compiler is missing or failed."""


def library_name(device_type: str) -> str:
    """Name a library after its sources, so that one built from older sources is never loaded."""
    digest = hashlib.sha256()
    of_torch, of_runtime = ("bindings", "oracle", "training"), ("api", "kernels")
    unused = of_torch if device_type == "runtime" else of_runtime
    sources = [path for path in sorted(SOURCES.glob("*/*")) if path.parent.name not in unused]
    for path in [*sources, Path(__file__)]:
        digest.update(path.read_bytes())
    return f"_{device_type}_{digest.hexdigest()[:16]}"


def find_nvcc() -> str:
    """Find a CUDA compiler that suits the installed torch."""
    import torch

    home = os.environ.get("CUDA_HOME")
    places = [f"{home}/bin"] if home else [None, "/usr/local/cuda/bin"]
    found = [nvcc for place in places if (nvcc := shutil.which("nvcc", path=place))]
    if not found:
        raise BuildError(
            "The CUDA kernels are not built and nvcc was not found; "
            "install the CUDA toolkit or set CUDA_HOME."
        )
    wanted = int(torch.version.cuda.partition(".")[0]) if torch.version.cuda else sys.maxsize
    # A later toolkit builds without complaint, and its runtime then finds the driver too old.
    if suitable := [nvcc for nvcc in found if _major_version(nvcc) <= wanted]:
        return suitable[0]
    raise BuildError(
        f"{found[0]} is of CUDA {_major_version(found[0])}, but this torch is for CUDA "
        f"{torch.version.cuda}; set CUDA_HOME to a toolkit of version {wanted}."
    )


def _major_version(nvcc: str) -> int:
    said = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False).stdout
    return int(release[1]) if (release := re.search(r"release (\d+)", said)) else 0


def compile_command(device_type: str) -> list[str]:
    """Return the compiler with its flags and the sources. The caller adds what to produce."""
    if device_type == "runtime":
        sources = [*map(str, sorted(SOURCES.glob("api/*.cpp"))), f"{SOURCES}/kernels/kernels.cpp"]
        return [*_cxx(), *_COMMON_FLAGS, "-pthread", "-fno-math-errno", f"-I{SOURCES}", *sources]
    from torch.utils import cpp_extension  # It imports setuptools, which only a build needs.

    # conda keeps the headers outside the package.
    includes = [f"-I{folder}" for folder in [*cpp_extension.include_paths(), SOURCES]]
    sources = [str(path) for path in sorted(SOURCES.glob(f"bindings/*{_SUFFIX[device_type]}"))]
    compiler = _cxx() if device_type == "cpu" else _nvcc()
    return [*compiler, *_COMMON_FLAGS, *includes, *sources]


def build_library(device_type: str, output: Path) -> None:
    link = ["-shared"]
    if device_type != "runtime":
        from torch.utils import cpp_extension

        link += [f"-L{folder}" for folder in cpp_extension.library_paths()]
        link += ["-ltorch_cpu", *(["-ltorch_cuda"] if device_type == "cuda" else [])]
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
    # The last word of CXX is the compiler; any before it, such as ccache, only launch that.
    words = [word for word in shlex.split(os.environ.get("CXX", "")) if not word.startswith("-")]
    host = ["-ccbin", words[-1]] if words else []
    # all-major needs no visible GPU, and includes PTX for later ones.
    flags = ["-arch=all-major", "-DUSE_CUDA", "-Xcompiler", "-fPIC,-fvisibility=hidden"]
    return [find_nvcc(), *host, *flags]
