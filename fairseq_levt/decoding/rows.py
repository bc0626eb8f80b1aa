"""Sends sentences to the native runtime and reads its answer. csrc/api/rows.h is the other side."""

import itertools
import math
from collections.abc import Iterator, Sequence

from fairseq_levt.decoding.hypothesis import Edit, Hypothesis
from fairseq_levt.decoding.marks import ORIGIN_SHIFT
from fairseq_levt.decoding.start import Start, by_start
from fairseq_levt.ops.runtime.engine import Engine


def refine_natively(
    engine: Engine, starts: Sequence[Start], *settings: int
) -> list[list[Hypothesis]]:
    """Refine all the starts in one native call. The engine reads `settings` before them."""
    request = [*settings, len(starts)]
    for start in starts:
        request += [len(start.source), *start.source, len(start.tokens), *start.tokens]
        request += [*start.marks, start.limit, start.candidates]
    answer = engine("refine", request, [start.threshold for start in starts])
    integers, floats = iter(answer[0]), iter(answer[1])
    hypotheses = read_hypotheses(sum(start.candidates for start in starts), integers, floats)
    for hypothesis in hypotheses:
        marks = itertools.islice(integers, len(hypothesis.tokens))
        hypothesis.origins = [mark >> ORIGIN_SHIFT for mark in marks]
        hypothesis.edits = [_read_edit(integers, floats) for _ in range(next(integers))]
        hypothesis.search_total = None if math.isnan(total := next(floats)) else total
    return by_start(hypotheses, starts)


def read_hypotheses(
    count: int, integers: Iterator[int], floats: Iterator[float]
) -> list[Hypothesis]:
    """Take `count` hypotheses from the front of an engine's answer."""
    hypotheses = []
    for _ in range(count):
        length, steps, passes, met_limit = itertools.islice(integers, 4)
        tokens, scores = itertools.islice(integers, length), itertools.islice(floats, length)
        hypotheses.append(Hypothesis(list(tokens), list(scores), steps, passes, bool(met_limit)))
    return hypotheses


def _read_edit(integers: Iterator[int], floats: Iterator[float]) -> Edit:
    parts = (list(itertools.islice(integers, next(integers))) for _ in range(4))
    before, deleted, opened, after = parts
    probabilities = list(itertools.islice(floats, next(integers)))
    return Edit(before, list(map(bool, deleted)), opened, after, probabilities)
