"""Finds the most likely sentences of a CTC lattice, by a prefix beam search."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from fairseq_levt.decoding.levenshtein.first_pass.placement import Path
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.models.levenshtein.network import BLANK
from fairseq_levt.ops.library import load_kernels
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import PAD, TOKEN_BITS

_CHOICES = 8  # tokens that each position offers


class PrefixSearch:
    """Calls the compiled search, which runs on the CPU even if the lattice is on a GPU."""

    def __init__(self, options: LevenshteinOptions, subword_info: SubwordInfo) -> None:
        load_kernels("cpu")
        self.options = options
        self.ngrams = torch.zeros(0, dtype=torch.long), torch.zeros(0, 2), 0
        self.lexicon = torch.zeros(0, dtype=torch.long), torch.zeros(0, dtype=torch.int8)
        if found := options.read_ngrams(subword_info.vocabulary):
            self.ngrams = torch.tensor(found.keys), torch.tensor(found.weights), found.order
            if found.lexicon:
                self.lexicon = torch.tensor(found.lexicon.keys), torch.tensor(found.lexicon.edges)

    def __call__(
        self,
        scores: Tensor,
        bias: Tensor,
        lengths: list[int],
        count: int,
        sources: Sequence[Sequence[int]] = (),
    ) -> list[list[Path]]:
        """Return the `count` best paths of each lattice. If there are fewer, repeat the best.

        `scores` `[N, V]` holds the lattices one after another, and `bias` `[V]` is added to it.
        `sources` has each lattice's source, if that is in the target's vocabulary.
        """
        options, biased = self.options, scores + bias
        blanks = biased[:, BLANK].clone()
        biased[:, BLANK] = -torch.inf
        top = biased.topk(min(_CHOICES, len(bias)))
        starts = [0, *itertools.accumulate(lengths)]
        width = max(map(len, sources), default=0)
        padded = [[*source, *[PAD] * (width - len(source))] for source in sources]
        copied = torch.tensor(padded, dtype=torch.long).view(len(lengths), width) & TOKEN_BITS
        totals, labels = torch.ops.fairseq_levt.prefix_search.default(
            *(part.cpu() for part in (blanks, top.indices, top.values, torch.tensor(starts))),
            options.beam_size,
            *(*self.ngrams, len(bias)),
            *(options.ngram_weight, options.length_bonus),
            *(*self.lexicon, copied, options.word_penalty),
        )
        labels = labels[:count].masked_fill(labels[:count] < 0, BLANK).to(scores.device)
        all_labels, all_scores = labels.tolist(), scores.gather(1, labels.T).T.tolist()
        found = []
        for (start, stop), own in zip(itertools.pairwise(starts), totals.tolist(), strict=True):
            ranks = [rank if own[rank] > -torch.inf else 0 for rank in range(count)]
            found.append(
                [Path(all_labels[r][start:stop], all_scores[r][start:stop], own[r]) for r in ranks]
            )
        return found
