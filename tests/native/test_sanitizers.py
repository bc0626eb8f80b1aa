"""The native code on several threads, at a real width, with each instruction set."""

import os
import random
import subprocess
from pathlib import Path

import pytest
import torch

from benchmarks.untrained import random_shortlist
from fairseq_levt.decoding.pretrained.native import NativeReader
from fairseq_levt.decoding.start import Request
from fairseq_levt.ops import build
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.translation.exported.folder import read_model
from tests.commands import STORED_PRETRAINED, finish, start
from tests.networks import SPECIAL, decode, levenshtein_decoder, network, sources

WORDS = 1003  # no multiple of a panel
SUBWORD_INFO = SubwordInfo([*SPECIAL, *(f"▁w{number}" for number in range(WORDS - len(SPECIAL)))])
BASE = {"layers": 1, "width": 512, "ffn_width": 2048, "heads": 8}
KINDS = ["levenshtein", "first_pass", "scorer"]


def job(kind, **settings):
    """A decoder, sources and drafts."""
    draw = random.Random(0)
    rows = [[draw.randrange(4, WORDS) for _ in range(size)] for size in (1, 19, 4, 7, 2, 9, 3)]
    takes_drafts = kind != "first_pass"
    drafts = [row[::2] * (takes_drafts and number % 2) for number, row in enumerate(rows)]
    settings["max_length_b"] = 30
    built = network(
        stack=BASE, vocabulary=WORDS, exits=(1, 1, 1), ctc=kind == "first_pass", noise=0
    )
    if kind == "scorer":  # It makes many passes, which sanitizers slow down.
        built, settings["edit_threshold"] = (
            network(vocabulary=WORDS, ctc=True, scorer_layers=1),
            0.0,
        )
    return levenshtein_decoder([built], SUBWORD_INFO, max_iterations=2, **settings), rows, drafts


def outputs(decoder, rows, drafts):
    return [
        best.tokens
        for best, *_ in decode(decoder, sources(rows), [Request(draft=draft) for draft in drafts])
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_threads_give_the_plain_output(kind):
    expected = outputs(*job(kind, plain=True))
    assert len(set(map(len, expected))) > 1
    decoder, rows, drafts = job(kind)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:  # A full batch is shared by sentence, and a small one by product.
        assert outputs(decoder, rows, drafts) == expected
        assert outputs(decoder, rows[:2], drafts[:2]) == expected[:2]
    finally:
        torch.set_num_threads(before)


def write_weights(arrays, folder):
    (folder / "names").write_text("".join(f"{name}\0" for name in arrays))
    for name, array in arrays.items():
        array.tofile(folder / f"{name}.bin")


@pytest.fixture(scope="module", params=["address,undefined", "thread"])
def driver(request, tmp_path_factory):
    program = tmp_path_factory.mktemp("driver") / "driver"
    flags = f"-std=c++17 -O1 -g1 -pthread -Wno-psabi -fsanitize={request.param}"
    source = Path(__file__).with_name("driver.cpp")
    command = ["c++", *flags.split(), "-fno-sanitize-recover=all", f"-I{build.SOURCES}", source]
    subprocess.run([*command, "-o", program], check=True)

    def run(*arguments, instructions=""):
        environment = os.environ | {"FAIRSEQ_LEVT_KERNELS": instructions}
        result = subprocess.run(
            [program, *arguments], env=environment, capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stderr[-3000:]
        return [list(map(int, line.split())) for line in result.stdout.splitlines()]

    return run


@pytest.mark.slow
@pytest.mark.parametrize("instructions", ["portable", ""], ids=["portable", "best"])
@pytest.mark.parametrize(("kind", "int8"), [*((kind, False) for kind in KINDS), (KINDS[0], True)])
def test_the_decoders_are_clean(driver, kind, int8, instructions, tmp_path):
    decoder, rows, drafts = job(kind, int8=int8)
    rows, drafts = rows[2:5], drafts[2:5]
    arrays = decoder.backend.engine.arrays
    if int8:
        arrays = dict(sorted((arrays | random_shortlist(WORDS)).items()))
    write_weights(arrays, tmp_path)
    lines = (
        " ".join(map(str, [*row, 2, -1, *draft])) for row, draft in zip(rows, drafts, strict=True)
    )
    (tmp_path / "lines").write_text("\n".join(lines))
    found = driver(kind, tmp_path, instructions=instructions)
    assert found[:3] == found[3:]
    if not int8:  # Its rounding magnifies the last bit, in which the instruction sets differ.
        assert found[:3] == outputs(decoder, rows, drafts)


@pytest.mark.slow
@pytest.mark.parametrize("int8", [False, True])
def test_the_pretrained_layers_are_clean(driver, int8, tmp_path):
    model = read_model(STORED_PRETRAINED / "exported", "cpu")
    write_weights(NativeReader(model.packed(int8), model.config, 1).engine.arrays, tmp_path)
    assert driver("pretrained", tmp_path) == []


@pytest.mark.slow
def test_the_alignments_are_clean_and_a_team_gives_one_threads_answer(driver):
    assert driver("oracles") == []


@pytest.mark.slow
def test_damaged_folders_are_refused_or_run_cleanly(tmp_path):
    library = tmp_path / "runtime.so"
    flags = ["-O0", "-shared", "-fsanitize=address", "-o", library]
    subprocess.run([*build.compile_command("runtime"), *flags], check=True)
    # The sanitizer must come first, and needs the C++ library to follow exceptions.
    preloaded = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    settings = {"LD_PRELOAD": " ".join(preloaded), "ASAN_OPTIONS": "detect_leaks=0"}
    output = finish(start("tests.native.fuzz_folders", f"{library} {tmp_path} 400", settings))
    refused, ran = map(int, output.split()[-2:])
    assert refused > 200 and ran > 20
