"""Gives a model's own first pass one number of iterations, and every other sentence another."""

from collections.abc import Callable, Sequence

from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.levenshtein.options import LevenshteinOptions


def refine_by_kind(
    refine: Callable[[list[int], int], list[Hypothesis]],
    starts_empty: Sequence[bool],
    options: LevenshteinOptions,
) -> list[Hypothesis]:
    """Returns a hypothesis for each row. `refine` takes some of the rows, and their iterations.

    A row that `starts_empty` has no draft, term or prefix, so it is the first pass's own work.
    If that is too short to be an output, it gets the usual number of iterations after all.
    """
    results: dict[int, Hypothesis] = {}
    usual, reduced = options.iterations(), options.iterations_after_first_pass()
    if reduced != usual and (own := [row for row, empty in enumerate(starts_empty) if empty]):
        refined = zip(own, refine(own, reduced), strict=True)
        results = {row: found for row, found in refined if len(found.tokens) >= options.min_length}
    if others := [row for row in range(len(starts_empty)) if row not in results]:
        results.update(zip(others, refine(others, usual), strict=True))
    return [results[row] for row in range(len(starts_empty))]
