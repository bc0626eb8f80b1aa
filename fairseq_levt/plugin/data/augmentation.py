"""Adds terms and fuzzy matches to batches, as source factors and drafts.

The results hold only the entries of a batch that change.
"""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from fairseq.data import data_utils
from torch import Tensor

from fairseq_levt.errors import LevtError
from fairseq_levt.files.prepared import MATCH_SIDES
from fairseq_levt.files.tokenizers import open_tokenizer
from fairseq_levt.models.augmentation.aligner import WordAligner
from fairseq_levt.models.augmentation.matches import Pair, synthetic_matches
from fairseq_levt.models.augmentation.terms import TermAugmentation
from fairseq_levt.models.config import NetworkConfig
from fairseq_levt.plugin.data.dataset import EditDataset, drafts_of, words_of
from fairseq_levt.text.source_factors import with_differences
from fairseq_levt.text.subwords.encoder import TextEncoder
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.symbols import EOS, PAD

_WITH_TERMS = 0.3  # the share of the pairs without a match that get terms
_REAL_MATCH = 0.7  # the probability that a pair's real match is used
_SYNTHETIC_MATCH = 0.4  # the probability that any other pair gets a synthetic match


def with_real_matches(
    sample: dict[str, Any], config: NetworkConfig, vocabulary: Vocabulary
) -> dict[str, Any]:
    """Give each pair of a validation batch its match from the data, if it has one."""
    rows = _Rows(sample, config)
    for row, match in rows.matches.items():
        rows.add_match(row, match, vocabulary)
    return rows.as_batch()


class BatchAugmentation:
    """Adds random terms and matches to training batches. The data loader's workers call it."""

    def __init__(
        self,
        config: NetworkConfig,
        data: EditDataset,
        vocabulary: Vocabulary,
        tokenizer: Path | None,
        language: str,
    ) -> None:
        """Learn to align words from the training `data`, whose targets are in `language`."""
        if config.learns_matches and MATCH_SIDES[0] not in data.others:
            raise LevtError("--learn-matches needs data from `fairseq-levt prepare --matches`.")
        # The aligner may read only the first pairs, so they are shuffled, with a fixed seed.
        items = (data[row] for row in random.Random(0).sample(range(len(data)), len(data)))
        pairs = ((item["source"][:-1].tolist(), item["target"][:-1].tolist()) for item in items)
        self.aligner = WordAligner(pairs, vocabulary)
        self.config, self.tokenizer, self.language = config, tokenizer, language
        self.terms = self._make_terms()

    def _make_terms(self) -> TermAugmentation | None:
        if not self.config.learns_terms:
            return None
        vocabulary = self.aligner.vocabulary
        tokenizer = open_tokenizer(self.tokenizer, vocabulary) if self.tokenizer else None
        return TermAugmentation(self.aligner, TextEncoder(vocabulary, tokenizer, self.language))

    # With several GPUs, workers are spawned and get a pickled copy. Caches cannot be pickled.
    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"terms": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.terms = self._make_terms()

    def __call__(self, sample: dict[str, Any], draw: random.Random) -> dict[str, Any]:
        rows = _Rows(sample, self.config)
        matches = self._matches(rows, draw) if self.config.learns_matches else {}
        for row, pair in enumerate(rows.pairs):
            if match := matches.get(row):
                rows.add_match(row, match, self.aligner.vocabulary)
            elif self.terms and draw.random() < _WITH_TERMS:
                rows.replace(row, Pair(*self.terms(*pair, draw)), rows.drafts[row])
        return rows.as_batch()

    def _matches(self, rows: "_Rows", draw: random.Random) -> dict[int, Pair | None]:
        real = {row: match for row, match in rows.matches.items() if draw.random() < _REAL_MATCH}
        others = [
            r for r in range(len(rows.pairs)) if r not in real and draw.random() < _SYNTHETIC_MATCH
        ]
        synthetic = synthetic_matches([rows.pairs[row] for row in others], self.aligner, draw)
        return {**real, **dict(zip(others, synthetic, strict=True))}


class _Rows:
    def __init__(self, sample: dict[str, Any], config: NetworkConfig) -> None:
        self.sample, self.config = sample, config
        sources = words_of(sample["net_input"]["src_tokens"])
        self.pairs = list(map(Pair, sources, words_of(sample["target"])))
        self.drafts: list[Sequence[int]] = list(drafts_of(sample))
        sides = [words_of(sample[key]) for key in MATCH_SIDES if key in sample]
        sides = sides if config.learns_matches else []
        self.matches = {
            row: Pair(*match) for row, match in enumerate(zip(*sides, strict=True)) if match[0]
        }

    def add_match(self, row: int, match: Pair, vocabulary: Vocabulary) -> None:
        source, target = self.pairs[row]
        marked = with_differences(source, match.source, vocabulary)
        self.replace(row, Pair(marked, target), match.target)

    def replace(self, row: int, pair: Pair, draft: Sequence[int]) -> None:
        """Replace a row, unless the augmented pair is longer than the model allows."""
        source_fits = len(pair.source) + 2 <= self.config.encoder.max_positions
        if (
            source_fits
            and max(len(pair.target), len(draft)) + 2 <= self.config.decoder.max_positions
        ):
            self.pairs[row], self.drafts[row] = pair, draft

    def as_batch(self) -> dict[str, Any]:
        sources, targets = (self._batch(side) for side in zip(*self.pairs, strict=True))
        net_input = {"src_tokens": sources, "src_lengths": sources.ne(PAD).sum(1)}
        changed = {"net_input": net_input, "target": targets, "draft": self._batch(self.drafts)}
        return changed | {"ntokens": sum(len(pair.target) + 1 for pair in self.pairs)}

    def _batch(self, rows: Sequence[Sequence[int]]) -> Tensor:
        batch = data_utils.collate_tokens([torch.tensor([*row, EOS]) for row in rows], PAD)
        return batch.to(self.sample["target"].device)
