import shutil
import subprocess
from pathlib import Path

import pytest

from fairseq_levt.ops import build
from fairseq_levt.ops.runtime.engine import instruction_set

pytestmark = pytest.mark.slow


def compiled(compiler, flags, folder):
    source = Path(__file__).with_name("kernels.cpp")
    command = [compiler, "-std=c++17", "-Wno-psabi", *flags.split(), f"-I{build.SOURCES}", source]
    subprocess.run([*command, "-o", folder / "kernels"], check=True)
    return folder / "kernels"


def passed(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()


def test_each_instruction_set_of_this_processor(tmp_path):
    names = passed(compiled("c++", "-O2 -ffp-contract=fast", tmp_path))
    assert (names[0], names[-1]) == (instruction_set(), "portable")


@pytest.mark.skipif(
    not all(map(shutil.which, ("aarch64-linux-gnu-g++", "qemu-aarch64"))), reason="needs qemu"
)
def test_arm_with_and_without_its_dot_product(tmp_path):
    program = compiled("aarch64-linux-gnu-g++", "-O3 -ffp-contract=fast -static", tmp_path)
    assert passed("qemu-aarch64", "-cpu", "neoverse-n1", program) == ["arm_dot", "portable"]
    assert passed("qemu-aarch64", "-cpu", "cortex-a72", program) == ["portable"]
