"""The files that `fairseq-levt prepare` writes for each split, and a line's text in each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fairseq_levt.formats.prepared import MATCH_SIDES, UNMASKED
from fairseq_levt.resources.corpus import Corpus
from fairseq_levt.resources.memory import Memory
from fairseq_levt.text.lines import plain_spaced
from fairseq_levt.text.masking import MaskedSource
from fairseq_levt.text.spans import Protection

_TRAINING_THRESHOLD = 0.5  # Below the one for translating, since close matches are few.


@dataclass(frozen=True)
class Preparation:
    languages: Sequence[str]  # of the source, the target and any drafts
    protection: Protection
    source_is_draft: bool
    memory: Memory | None = None  # the training pairs, to find matches in

    def suffixes(self) -> list[str]:
        unmasked = [UNMASKED + name for name in self.languages if self.protection]
        return [*self.languages, *unmasked, *(MATCH_SIDES if self.memory else ())]

    def masked(self, row: Sequence[str]) -> list[str]:
        """A text for each language, as the model is to see it."""
        source = self._source(row[0])
        return [self._spaced(source.text), *map(source.adopt, row[1:])]

    def lines(self, split: str, corpus: Corpus) -> Iterator[list[str]]:
        """A text for each suffix."""
        for number, row in enumerate(kept_rows(split, corpus)):
            line = self.masked(row) + (list(row) if self.protection else [])
            if self.memory:
                itself = number if split == "train" else -1
                match = self.memory.nearest(row[0], _TRAINING_THRESHOLD, itself)
                sides = (
                    self._source(row[0]).adopt_match(match.source, match.target) if match else None
                )
                line += [self._spaced(sides[0]), sides[1]] if sides else ["", ""]
            yield line

    def _source(self, text: str) -> MaskedSource:
        return MaskedSource(text, self.protection, self.protection)

    def _spaced(self, source: str) -> str:
        """A no-break space in a source says nothing about its translation."""
        return source if self.source_is_draft else plain_spaced(source)


def keeps(split: str, source: str, target: str) -> bool:
    """Only training drops lines: outputs must line up with inputs."""
    return split != "train" or bool(source and target)


def kept_rows(split: str, corpus: Corpus) -> Iterator[Sequence[str]]:
    return (row for row in corpus.rows() if keeps(split, row[0], row[1]))
