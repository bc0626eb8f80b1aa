"""Adds terms and fuzzy matches to training batches, as source factors and drafts."""

import functools
import random
from collections.abc import Sequence
from typing import Any

import torch
from fairseq.data import data_utils
from torch import Tensor

from fairseq_levt.errors import LevtError
from fairseq_levt.files.prepared import MATCH_SIDES
from fairseq_levt.models.augmentation.aligner import WordAligner
from fairseq_levt.models.augmentation.matches import Pair, synthetic_matches
from fairseq_levt.models.augmentation.terms import TermAugmentation
from fairseq_levt.models.config import NetworkConfig
from fairseq_levt.plugin.data.dataset import EditDataset, drafts_of, words_of
from fairseq_levt.text.encoder import TextEncoder
from fairseq_levt.text.source_factors import with_differences
from fairseq_levt.text.symbols import EOS, PAD

_WITH_TERMS = 0.3  # the share of the pairs without a match that get terms
_REAL_MATCH = 0.7  # the probability that a pair's real match is used
_SYNTHETIC_MATCH = 0.4  # the probability that any other pair gets a synthetic match


class BatchAugmentation:
    def __init__(
        self, config: NetworkConfig, text_encoder: TextEncoder, training: EditDataset | None
    ) -> None:
        """Take the `training` data to align. Without it, only `for_validation` works."""
        self.config, self.text_encoder, self.training = config, text_encoder, training
        if config.learns_matches and training and MATCH_SIDES[0] not in training.others:
            raise LevtError("--learn-matches needs data from `fairseq-levt prepare --matches`.")

    def for_validation(self, sample: dict[str, Any]) -> dict[str, Any]:
        rows = _Rows(sample, self.config)
        for row, match in rows.matches.items():
            self._add_match(rows, row, match)
        return rows.as_sample()

    def for_training(self, sample: dict[str, Any]) -> dict[str, Any]:
        # fairseq reseeds torch at each update, so a resumed run draws the same.
        draw = random.Random(int(torch.randint(1 << 62, ())) + int(sample["id"][0]))
        rows = _Rows(sample, self.config)
        matches = self._matches(rows, draw) if self.config.learns_matches else {}
        for row, pair in enumerate(rows.pairs):
            if match := matches.get(row):
                self._add_match(rows, row, match)
            elif self.config.learns_terms and draw.random() < _WITH_TERMS:
                rows.replace(row, Pair(*self._term_augmentation(*pair, draw)), rows.drafts[row])
        return rows.as_sample()

    def _matches(self, rows: "_Rows", draw: random.Random) -> dict[int, Pair | None]:
        real = {row: match for row, match in rows.matches.items() if draw.random() < _REAL_MATCH}
        others = [
            r for r in range(len(rows.pairs)) if r not in real and draw.random() < _SYNTHETIC_MATCH
        ]
        synthetic = synthetic_matches([rows.pairs[row] for row in others], self._aligner, draw)
        return {**real, **dict(zip(others, synthetic, strict=True))}

    def _add_match(self, rows: "_Rows", row: int, match: Pair) -> None:
        source, target = rows.pairs[row]
        marked = with_differences(source, match.source, self.text_encoder.vocabulary)
        rows.replace(row, Pair(marked, target), match.target)

    @functools.cached_property
    def _aligner(self) -> WordAligner:
        data = self.training
        assert data is not None
        # The aligner may read only the first pairs, so they are shuffled, with a fixed seed.
        items = (data[row] for row in random.Random(0).sample(range(len(data)), len(data)))
        pairs = ((item["source"][:-1].tolist(), item["target"][:-1].tolist()) for item in items)
        return WordAligner(pairs, self.text_encoder.vocabulary)

    @functools.cached_property
    def _term_augmentation(self) -> TermAugmentation:
        return TermAugmentation(self._aligner, self.text_encoder)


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

    def replace(self, row: int, pair: Pair, draft: Sequence[int]) -> None:
        """Replace a row, unless the augmented pair is longer than the model allows."""
        source_fits = len(pair.source) + 2 <= self.config.encoder.max_positions
        if (
            source_fits
            and max(len(pair.target), len(draft)) + 2 <= self.config.decoder.max_positions
        ):
            self.pairs[row], self.drafts[row] = pair, draft

    def as_sample(self) -> dict[str, Any]:
        sources, targets = (self._batch(side) for side in zip(*self.pairs, strict=True))
        net_input = {"src_tokens": sources, "src_lengths": sources.ne(PAD).sum(1)}
        changed = {"net_input": net_input, "target": targets, "draft": self._batch(self.drafts)}
        return self.sample | changed | {"ntokens": sum(len(pair.target) + 1 for pair in self.pairs)}

    def _batch(self, rows: Sequence[Sequence[int]]) -> Tensor:
        batch = data_utils.collate_tokens([torch.tensor([*row, EOS]) for row in rows], PAD)
        return batch.to(self.sample["target"].device)
