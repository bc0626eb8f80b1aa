import random
import shutil
import subprocess

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_levt import LevtError
from fairseq_levt.ops import align, build
from fairseq_levt.ops.alignment import MAX_WIDTH
from fairseq_levt.text.symbols import PAD
from tests.commands import ROOT
from tests.networks import padded
from tests.reference_oracle import align_pair

rows = st.lists(st.integers(4, 8), max_size=14)


def check(pairs, device="cpu"):
    hypotheses, targets = (padded(side).to(device) for side in zip(*pairs, strict=True))
    for (hypothesis, target), row in zip(
        pairs, align(hypotheses, targets, PAD).tolist(), strict=True
    ):
        assert row == align_pair(hypothesis, target) + [-1] * (len(row) - len(hypothesis))


def random_pairs(lengths, kinds):
    draw = random.Random(kinds)
    return [[[draw.randrange(4, 4 + kinds) for _ in range(n)] for n in pair] for pair in lengths]


@given(rows, rows)
def test_the_reference_keeps_a_longest_common_subsequence(hypothesis, target):
    def subsequences(tokens):
        found = {()}
        for token in tokens:
            found |= {(*earlier, token) for earlier in found}
        return found

    kept = [
        (t, j) for t, j in zip(hypothesis, align_pair(hypothesis, target), strict=True) if j >= 0
    ]
    assert len(kept) == max(map(len, subsequences(hypothesis) & subsequences(target)))
    assert all(target[j] == token for token, j in kept)
    assert [j for _, j in kept] == sorted({j for _, j in kept})


@given(pairs=st.lists(st.tuples(rows, rows), min_size=1, max_size=5))
def test_matches_the_reference(pairs, device):
    check(pairs, device)


@pytest.mark.parametrize("kinds", [1, 3, 50, 10**12])
def test_lengths_around_word_boundaries(kinds, device):
    edges = [0, 1, 31, 32, 33, 63, 64, 65, 127, 128, 129]
    check(random_pairs([(a, b) for a in edges[::2] for b in edges], kinds), device)


def test_the_longest_sentences(device):
    check(random_pairs([(1025, 1025), (40, 1025)], 30), device)


@pytest.mark.parametrize(
    ("hypothesis", "target", "expected"),
    [
        ([5, 5], [5], [0, -1]),
        ([5], [5, 5], [0]),
        ([5, 6], [6, 5], [1, -1]),
        ([5, 6, 7], [6, 7, 5], [-1, 0, 1]),
    ],
)
def test_ties_go_to_the_left(hypothesis, target, expected):
    assert align(padded([hypothesis]), padded([target]), PAD).tolist() == [expected]


@pytest.mark.parametrize("shapes", [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
def test_empty_tensors(shapes, device):
    batch, width, length = shapes
    result = align(*(torch.full((batch, n), 5, device=device) for n in (width, length)), PAD)
    assert result.tolist() == [[-1] * width] * batch


def test_non_contiguous_tensors(device):
    hypotheses, targets = torch.randint(4, 9, (2, 40, 6), device=device)
    expected = align(hypotheses.T[:, ::2].contiguous(), targets.T.contiguous(), PAD)
    assert align(hypotheses.T[:, ::2], targets.T, PAD).equal(expected)


@pytest.mark.parametrize(
    ("hypotheses", "message"),
    [
        (torch.zeros(2, 3), "must be int64"),
        (torch.zeros(2, 3, dtype=torch.int32), "torch.int32"),
        (torch.zeros(3, dtype=torch.long), r"shape \[3\]"),
        (torch.zeros(5, 3, dtype=torch.long), "5 hypotheses but 2 targets"),
        (torch.zeros(2, 3, dtype=torch.long, device="meta"), "on meta but targets on cpu"),
        (torch.zeros(2, MAX_WIDTH + 1, dtype=torch.long), "the limit is 16384"),
    ],
)
def test_refuses_bad_arguments(hypotheses, message):
    with pytest.raises(LevtError, match=message):
        align(hypotheses, torch.zeros(2, 3, dtype=torch.long), PAD)


def test_opcheck(device):
    arguments = (*torch.randint(1, 9, (2, 3, 7), device=device), PAD)
    align(*arguments)
    assert set(torch.library.opcheck(torch.ops.fairseq_levt.align.default, arguments).values()) == {
        "SUCCESS"
    }


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_uses_the_current_stream_and_never_waits():
    pair = torch.randint(4, 30, (2, 64, 700))
    on_gpu, side = pair.cuda(), torch.cuda.Stream()
    align(*on_gpu, PAD)
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.cuda.stream(side):
            torch.cuda._sleep(10**8)
            result = align(*(on_gpu + 1), PAD)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    side.synchronize()
    assert result.cpu().equal(align(*pair, PAD))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_cuda_source_compiles(tmp_path):
    command = [part for part in build.compile_command("cuda") if not part.startswith("-arch")]
    subprocess.run([*command, "-c"], check=True, cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["align_cuda.o", "ctc_cuda.o"]


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a compiler")
def test_the_cuda_algorithm_on_emulated_warps(tmp_path):
    source, program = ROOT / "tests" / "unit" / "emulated_warps.cpp", tmp_path / "emulated"
    subprocess.run(
        ["c++", "-O1", "-std=c++17", f"-I{build.SOURCES}", source, "-o", program], check=True
    )
    assert subprocess.run([program], capture_output=True, text=True).stdout == "72 pairs agree\n"
