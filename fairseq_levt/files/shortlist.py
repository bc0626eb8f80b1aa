"""Learns a lexical shortlist: for each source token, the target tokens that it may need."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fairseq_levt.errors import LevtError
from fairseq_levt.files import prepared
from fairseq_levt.text.ibm1 import Sentences, end_to_end, train_ibm1

_MAX_CELLS = 230_000_000  # pairs of a source and a target token; this bounds time and memory
_MAX_SENTENCES = 400_000
_FOR_EACH_SOURCE = 30
_UNLIKELY = 0.002  # A translation below this probability is left out, even from a short list.
_FOR_ALL = 150  # This many of the most frequent target tokens are always included.
_ROUNDS = 3


def sample_pairs(source: Path, target: Path) -> tuple[Sentences, Sentences]:
    """Read evenly spaced training pairs from two index files, as many as memory allows."""
    lengths = prepared.line_lengths(source), prepared.line_lengths(target)
    if len(lengths[0]) != len(lengths[1]):
        raise LevtError(f"{source} and {target} differ in length; prepare the data again.")
    cells = (lengths[0] - 1.0) * (lengths[1] - 1.0)
    count = min(math.ceil(_MAX_CELLS / max(cells.mean(), 1)), _MAX_SENTENCES)
    return list(prepared.map_sentences(source, count)), list(prepared.map_sentences(target, count))


def learn_shortlist(
    sources: Sentences, targets: Sentences, sizes: tuple[int, int], *, is_joint: bool
) -> dict[str, np.ndarray]:
    """List each source token's likeliest translations by IBM Model 1.

    Returns the `tokens` of all lists, and where each list `starts`. The last list has the frequent
    tokens, for every sentence. `sizes` are the sizes of the two vocabularies.
    """
    given, translations, probabilities = train_ibm1(sources, targets, rounds=_ROUNDS)
    frequencies = np.bincount(end_to_end(targets)[0], minlength=sizes[1])
    common = np.argsort(-frequencies, kind="stable")[:_FOR_ALL]
    order = np.flatnonzero(probabilities > _UNLIKELY)
    order = order[~np.isin(translations[order], common)]
    order = order[np.lexsort((-probabilities[order], given[order]))]
    firsts = given[order].searchsorted(np.arange(sizes[0] + 1))
    lists = [
        [*translations[order[first:stop][:_FOR_EACH_SOURCE]], *[token] * is_joint]
        for token, (first, stop) in enumerate(itertools.pairwise(firsts))
    ]
    lists.append(list(common))
    return {
        "shortlist.tokens": np.array([token for own in lists for token in own], np.int32),
        "shortlist.starts": np.cumsum([0, *map(len, lists)], dtype=np.int32),
    }


def is_shortlist(arrays: Mapping[str, np.ndarray], sizes: tuple[int, int]) -> bool:
    """Tell whether stored `arrays` are a shortlist for two vocabularies of these `sizes`."""
    if arrays.keys() != {"shortlist.tokens", "shortlist.starts"}:
        return False
    tokens, starts = arrays["shortlist.tokens"], arrays["shortlist.starts"]
    return bool(
        tokens.dtype == starts.dtype == np.int32
        and starts.shape == (sizes[0] + 2,)
        and starts[0] == 0
        and tokens.shape == (starts[-1],)
        and (starts[:-1] <= starts[1:]).all()
        and ((tokens >= 0) & (tokens < sizes[1])).all()
    )
