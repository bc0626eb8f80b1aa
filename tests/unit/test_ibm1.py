import collections
import random

import numpy as np
import pytest

from fairseq_levt.files import shortlist
from fairseq_levt.plugin.data.binary import SplitWriter
from fairseq_levt.text import ibm1
from fairseq_levt.text.symbols import EOS


def textbook(sources, targets, rounds, smoothing):
    table = collections.defaultdict(lambda: 1.0)
    for _ in range(rounds):
        counts, totals = collections.Counter(), collections.Counter()
        for source, target in zip(sources, targets, strict=True):
            for word in target:
                for given in source:
                    share = table[given, word] / sum(table[other, word] for other in source)
                    counts[given, word] += share
                    totals[given] += share
        table = {pair: count / (totals[pair[0]] + smoothing) for pair, count in counts.items()}
    return table


@pytest.mark.parametrize("smoothing", [0, 1])
@pytest.mark.parametrize("block", [1, 50, 10_000])
@pytest.mark.parametrize("words", [range(9), range(0, 9000, 100)])
def test_it_equals_the_textbooks_loops(words, block, smoothing, monkeypatch):
    monkeypatch.setattr(ibm1, "_CELLS_IN_A_BLOCK", block)
    draw = random.Random(0)
    sources, targets = ([draw.choices(words, k=draw.randrange(7)) for _ in range(60)] for _ in "st")
    table = ibm1.train_ibm1(sources, targets, rounds=3, smoothing=smoothing)
    found = {(given, word): probability for given, word, probability in zip(*table, strict=True)}
    assert len(found) == len(table.sources)
    assert found == pytest.approx(textbook(sources, targets, 3, smoothing), rel=1e-4)


@pytest.mark.parametrize(("sources", "targets"), [([], []), ([[1], []], [[], [2]])])
def test_without_pairs_of_words_the_table_is_empty(sources, targets):
    assert not len(ibm1.train_ibm1(sources, targets, rounds=1).sources)


def test_a_shortlists_sample_is_bounded_and_spread_over_the_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(shortlist, "_MAX_CELLS", 400)
    lines = [[4, 10 + row // 100] for row in range(2000)]
    for side, shift in (("source", 0), ("target", 50)):
        writer = SplitWriter(tmp_path / side, 100)
        tokens = [[*(token + shift for token in line), EOS] for line in lines]
        writer.add_lines(np.array(tokens).ravel(), map(len, tokens))
        writer.close()
    sources, targets = shortlist.sample_pairs(tmp_path / "source.idx", tmp_path / "target.idx")
    assert len(sources) == 100
    assert {source[1] for source in sources} == set(range(10, 30))
    assert np.array_equal(np.array(sources) + 50, targets)
