"""Sentences on their way into and out of a native refinement. csrc/api/rows.h is the other side."""

from collections.abc import Sequence
from typing import NamedTuple

from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.marks import ORIGIN_SHIFT
from fairseq_levt.ops.runtime.engine import Engine


class Row(NamedTuple):
    """One sentence of a `State`, with its source."""

    source: Sequence[int]
    tokens: Sequence[int]  # with boundaries
    scores: Sequence[float]
    marks: Sequence[int]
    limit: int
    threshold: float


def refine_rows(engine: Engine, rows: Sequence[Row], *settings: int) -> list[Hypothesis]:
    """The engine reads its `settings` before the rows."""
    integers, floats = [*settings, len(rows)], list[float]()
    for source, tokens, scores, marks, limit, threshold in rows:
        integers += [len(source), *source, len(tokens), *tokens, *marks, limit]
        floats += [threshold, *scores]
    results, marks = read_hypotheses(len(rows), *engine("refine", integers, floats))
    origins, at = [mark >> ORIGIN_SHIFT for mark in marks], 0
    for result in results:
        result.origins = origins[at : (at := at + len(result.tokens))]
    return results


def read_hypotheses(
    count: int, integers: list[int], scores: Sequence[float]
) -> tuple[list[Hypothesis], list[int]]:
    """Also returns the integers that follow them."""
    results, at, scored = [], 0, 0
    for _ in range(count):
        length, steps, passes, met_limit = integers[at : at + 4]
        tokens, own = integers[at + 4 : at + 4 + length], scores[scored : scored + length]
        results.append(Hypothesis(tokens, list(own), steps, passes, bool(met_limit)))
        at, scored = at + 4 + length, scored + length
    return results, integers[at:]
