"""The files that `fairseq-levt prepare` writes for each split, and a line's text in each."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_levt.files.memory import Memory
from fairseq_levt.files.prepared import MATCH_SIDES, UNMASKED
from fairseq_levt.text.lines import plain_spaced
from fairseq_levt.text.markup.drafts import mask_draft, mask_match
from fairseq_levt.text.markup.masking import MaskedSource
from fairseq_levt.text.markup.spans import Protection

_TRAINING_THRESHOLD = 0.5  # This is lower than when translating, since close matches are rare.


@dataclass(frozen=True)
class Preparation:
    languages: Sequence[str]  # of the source, the target and any drafts
    protection: Protection
    source_is_draft: bool
    memory: Memory | None = None  # the training pairs, to find matches in

    def suffixes(self) -> list[str]:
        unmasked = [UNMASKED + name for name in self.languages if self.protection]
        return [*self.languages, *unmasked, *(MATCH_SIDES if self.memory else ())]

    def is_source(self, suffix: str) -> bool:
        return suffix in (self.languages[0], UNMASKED + self.languages[0], MATCH_SIDES[0])

    def masked(self, row: Sequence[str]) -> list[str]:
        """Return a row's text for each language, with its protected spans masked."""
        return self._masked(self._source(row[0]), row)

    def line(self, row: Sequence[str], own_match: int) -> tuple[list[str], list[str]]:
        """Return a text for each suffix, and the subtype of each protected span in the source.

        `own_match` is the pair's index in the memory, or -1. A pair is never its own match.
        """
        source = self._source(row[0])
        texts = self._masked(source, row) + (list(row) if self.protection else [])
        if self.memory:
            match = self.memory.nearest(row[0], _TRAINING_THRESHOLD, own_match)
            old, draft = mask_match(source, match.source, match.target) if match else ("", None)
            texts += [self._spaced(old), draft.text if draft else ""]
        return texts, [span.subtype for span in source.spans]

    def _masked(self, source: MaskedSource, row: Sequence[str]) -> list[str]:
        return [self._spaced(source.text), *(mask_draft(source, text).text for text in row[1:])]

    def _source(self, text: str) -> MaskedSource:
        languages = self.languages[0], self.languages[1]
        return MaskedSource(text, self.protection, self.protection, languages=languages)

    def _spaced(self, source: str) -> str:
        """Replace a source's no-break spaces by plain ones, unless the source is the draft."""
        return source if self.source_is_draft else plain_spaced(source)
