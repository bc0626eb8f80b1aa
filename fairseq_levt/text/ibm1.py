"""IBM Model 1: how likely each target word is as the translation of each source word."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

Sentences = Sequence[Sequence[int] | np.ndarray]  # Each sentence is a sequence of word indices.

_CELLS_IN_A_BLOCK = 1 << 16  # so that a block's arrays stay in the processor's cache


class TranslationTable(NamedTuple):
    """Translation probabilities for all word pairs that occur together in a sentence pair."""

    sources: np.ndarray
    targets: np.ndarray
    probabilities: np.ndarray  # of the target word, given the source word


class _Block(NamedTuple):
    """All occurrences of a few target words.

    A cell pairs one occurrence with one word of its source sentence.
    """

    sources: np.ndarray  # for each entry
    targets: np.ndarray
    entries: np.ndarray  # for each cell
    sizes: np.ndarray  # for each occurrence, its number of cells


def train_ibm1(
    sources: Sentences, targets: Sentences, *, rounds: int, smoothing: float = 0.0
) -> TranslationTable:
    """Train IBM Model 1 by EM, without a null word. `smoothing` is added to each word's total.

    Time and memory grow with the sum, over all pairs, of source length times target length.
    """
    blocks = list(_blocks(sources, targets))
    if not blocks:
        return TranslationTable(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0))
    ends = np.cumsum([len(block.sources) for block in blocks])
    probabilities = np.ones(ends[-1], np.float32)
    tables = np.split(probabilities, ends[:-1])  # each block's part, as a view
    source_words = 1 + max(int(block.sources.max()) for block in blocks)
    for _ in range(rounds):
        totals = np.full(source_words, smoothing, np.float64)
        for block, table in zip(blocks, tables, strict=True):
            counts = _expected_counts(block, table)
            totals += np.bincount(block.sources, counts, source_words)
            table[:] = counts
        for block, table in zip(blocks, tables, strict=True):
            table /= totals[block.sources]
    return TranslationTable(
        np.concatenate([block.sources for block in blocks]),
        np.concatenate([block.targets for block in blocks]),
        probabilities,
    )


def _expected_counts(block: _Block, probabilities: np.ndarray) -> np.ndarray:
    """Share each occurrence among its source words, in proportion to the probabilities."""
    entries = block.entries.astype(np.intp)
    sums = np.add.reduceat(probabilities[entries], block.sizes.cumsum() - block.sizes)
    return probabilities * np.bincount(entries, (1 / sums.astype(np.float64)).repeat(block.sizes))


def _blocks(sources: Sentences, targets: Sentences) -> Iterator[_Block]:
    """Group the cells by target word, so that each block needs only its own part of the table."""
    source_text, source_lengths = end_to_end(sources)
    target_text, target_lengths = end_to_end(targets)
    sentences = np.arange(len(targets), dtype=np.int32).repeat(target_lengths)
    order = np.argsort(target_text, kind="stable")
    order = order[source_lengths[sentences[order]] > 0]
    words, sentences = target_text[order], sentences[order]
    source_starts = source_lengths.cumsum() - source_lengths
    cells_before = np.concatenate([[0], source_lengths[sentences].cumsum()])
    # A block starts with a word's first occurrence, so that no word is in two blocks.
    marks = cells_before.searchsorted(np.arange(0, cells_before[-1], _CELLS_IN_A_BLOCK), "right")
    cuts = np.unique(words.searchsorted(words[marks - 1]))
    del order, cells_before
    for first, stop in itertools.pairwise([*cuts, len(words)]):
        own = sentences[first:stop]
        sizes = source_lengths[own]
        places = (source_starts[own] - (sizes.cumsum() - sizes)).repeat(sizes)
        places += np.arange(len(places))
        yield _block(source_text[places], words[first:stop], sizes)


def _block(cell_sources: np.ndarray, words: np.ndarray, sizes: np.ndarray) -> _Block:
    """Find the distinct pairs of words. `words` has each occurrence's target word, in order."""
    width = int(cell_sources.max()) + 1
    keys = ((words - words[0]).astype(np.int64) * width).repeat(sizes) + cell_sources
    if (span := int(keys.max()) + 1) <= 8 * len(keys):  # Marking in a table beats sorting here.
        numbers = np.zeros(span, np.int32)
        numbers[keys] = 1
        distinct = np.flatnonzero(numbers)
        numbers[distinct] = np.arange(len(distinct))
        entries = numbers[keys]
    else:
        distinct, entries = np.unique(keys, return_inverse=True)
    targets, sources = np.divmod(distinct, width)
    return _Block(_compact(sources), _compact(targets + words[0]), _compact(entries), sizes)


def _compact(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.min_scalar_type(numbers.max()))


def end_to_end(sentences: Sentences) -> tuple[np.ndarray, np.ndarray]:
    """Return all words in one array, and each sentence's length."""
    lengths = np.fromiter(map(len, sentences), np.int32, len(sentences))
    return np.concatenate([[], *sentences], dtype=np.int32, casting="unsafe"), lengths
