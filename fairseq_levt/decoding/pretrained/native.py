"""Runs `PretrainedNetwork` in the native runtime. csrc/api/pretrained.cpp is the other side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairseq_levt.decoding.backend import Tokens
from fairseq_levt.models.native_weights import as_arrays, engine_weights
from fairseq_levt.models.pretrained.config import (
    COUNTS,
    GAP_FEATURE_SCALE,
    MAX_DELETED,
    Gap,
    PretrainedConfig,
)
from fairseq_levt.ops.runtime.engine import Engine, WrongWeights
from fairseq_levt.ops.runtime.packing import Arrays
from fairseq_levt.text.symbols import BOS, EOS

_NOTHING = np.empty(0, np.float32)


@dataclass(frozen=True)
class Group:
    """Rows of a pass that attend to each other, and to some rows of the first pass."""

    first: int
    count: int
    context_first: int = 0
    context_count: int = 0


class NativeReader:
    def __init__(self, packed: Arrays, config: PretrainedConfig, threads: int | None) -> None:
        self.weights, self.config, stack = packed, config, config.decoder
        self.width, words = stack.width, config.target_vocabulary
        for name, shape in [
            ("positions", (config.positions, self.width)),
            ("segments", (2, self.width)),
            ("placeholder", (self.width,)),
            ("count_prior", (MAX_DELETED + 1, COUNTS)),
            ("word_bias", (words,)),
        ]:
            if packed.get(name, _NOTHING).shape != shape:
                raise WrongWeights(f"wrong size of {name}")
        numbers = {"vocabulary": words, "counts": COUNTS, "norm_epsilon": config.norm_epsilon}
        numbers |= {key: getattr(stack, key) for key in ("layers", "width", "ffn_width", "heads")}
        self.engine = Engine("pretrained", engine_weights(packed) | as_arrays(numbers), threads)

    def __call__(
        self, sources: Sequence[Tokens], sentences: Sequence[Sequence[int]]
    ) -> "NativeReading":
        return NativeReading(self, sources, sentences)

    def project(self, operation: str, x: np.ndarray, outputs: int) -> np.ndarray:
        y = np.empty((len(x), outputs), np.float32)
        self.engine(operation, x=x, y=y)
        return y

    def inputs(self, vectors: np.ndarray, places: np.ndarray, segments: np.ndarray) -> np.ndarray:
        places = places.clip(max=self.config.positions - 1)
        segments = segments * (not self.config.sentence_alone)
        return vectors + self.weights["positions"][places] + self.weights["segments"][segments]


class NativeReading:
    def __init__(
        self, reader: NativeReader, sources: Sequence[Tokens], sentences: Sequence[Sequence[int]]
    ) -> None:
        self.reader, config, width = reader, reader.config, reader.width
        before = [[BOS] if config.sentence_alone else [BOS, *source, EOS] for source in sources]
        rows = [[*start, *rest[1:]] for start, rest in zip(before, sentences, strict=True)]
        self.lengths = [len(row) for row in rows]
        self.firsts = np.cumsum([0, *self.lengths]).tolist()
        self.starts = [len(start) - 1 for start in before]
        places = np.concatenate([np.arange(length) for length in self.lengths])
        vectors = np.zeros((len(places), width), np.float32)
        reader.engine("embed", tokens=[token for row in rows for token in row], y=vectors)
        in_sentence = places > np.repeat(self.starts, self.lengths)
        self.x = reader.inputs(vectors, places, in_sentence.astype(int))
        self.keys_values = np.empty((config.decoder.layers, len(places), 2 * width), np.float32)
        groups = list(map(Group, self.firsts, self.lengths))
        reader.engine("run", groups=groups, x=self.x, cache=self.keys_values, is_first=True)
        logits = reader.project("deletion_head", self.x, 1)[:, 0]
        self.deletion_logits = [logits[self._sentence(row)] for row in range(len(rows))]

    def states(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        sentence = self._sentence(row)
        return self.x[self.firsts[row] + 1 : sentence.start], self.x[sentence][1:-1]

    def count_logits(self, gaps: Sequence[Gap]) -> np.ndarray:
        deleted = [min(gap.right - gap.left - 1, MAX_DELETED) for gap in gaps]
        prior = self.reader.weights["count_prior"][deleted]
        return self.reader.project("count_head", self._features(gaps), COUNTS) + prior

    def word_logits(
        self, gaps: Sequence[Gap], counts: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        reader, places, groups = self.reader, list[int](), []
        for (row, left, _), count in zip(gaps, counts, strict=True):
            groups.append(Group(len(places), count, self.firsts[row], self.lengths[row]))
            places += range(self.starts[row] + left + 1, self.starts[row] + left + 1 + count)
        features = reader.project("hint", self._features(gaps), reader.width).repeat(counts, 0)
        vectors = reader.weights["placeholder"] + GAP_FEATURE_SCALE * features
        x = reader.inputs(vectors, np.array(places), np.ones(len(places), int))
        reader.engine("run", groups=groups, x=x, cache=self.keys_values, is_first=False)
        logits = reader.project("words", x, reader.config.target_vocabulary)
        return logits + reader.weights["word_bias"], reader.project("likeness_gate", x, 1)

    def _sentence(self, row: int) -> slice:
        return slice(self.firsts[row] + self.starts[row], self.firsts[row + 1])

    def _features(self, gaps: Sequence[Gap]) -> np.ndarray:
        features = np.zeros((len(gaps), 3, self.reader.width), np.float32)
        for own, (row, left, right) in zip(features, gaps, strict=True):
            states = self.x[self._sentence(row)]
            own[0], own[2] = states[left], states[right]
            if right > left + 1:
                own[1] = states[left + 1 : right].mean(0)
        return features.reshape(len(gaps), -1)
