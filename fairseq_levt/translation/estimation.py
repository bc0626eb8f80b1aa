"""Word-level quality estimation: which words of a draft are wrong, and where some are missing."""

import re
from dataclasses import dataclass
from typing import Literal

from fairseq_levt.decoding.backend import EditProbabilities
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS
from fairseq_levt.text.words import writes_spaces
from fairseq_levt.translation.pipeline.segment import PreparedSegment

BAD_THRESHOLD = 0.5


@dataclass(frozen=True)
class Tag:
    text: str  # the word; empty for a gap
    tag: Literal["OK", "BAD"]
    bad_probability: float


@dataclass(frozen=True)
class Estimate:
    words: list[Tag]
    gaps: list[Tag]  # before each word, and at the end


def unmasking(prepared: PreparedSegment) -> dict[int, str]:
    """For `str.translate`: each mask's own text."""
    pairs = zip(prepared.masked.stand_ins[::-1], prepared.masked.spans[::-1], strict=True)
    return {ord(mask): span.text for mask, span in pairs if mask != span.text}


def tag_words(
    prepared: PreparedSegment,
    edit_probabilities: EditProbabilities,
    subword_info: SubwordInfo,
    language: str,
    threshold: float,
) -> Estimate:
    """A word is as doubtful as its worst piece, or as the worst gap between its pieces."""
    assert edit_probabilities.gaps

    def tag(text: str, probability: float) -> Tag:
        return Tag(text, "BAD" if probability > threshold else "OK", probability)

    words, masks = _words(prepared, subword_info, language), unmasking(prepared)
    return Estimate(
        [
            tag(
                text.translate(masks),
                max(
                    [
                        *(edit_probabilities.tokens[at] for at in own),
                        *(edit_probabilities.gaps[at] for at in own[1:]),
                    ],
                    default=0,
                ),
            )
            for text, own in words
        ],
        [tag("", edit_probabilities.gaps[at]) for at in (*(own.start for _, own in words), -1)],
    )


def _words(
    prepared: PreparedSegment, subword_info: SubwordInfo, language: str
) -> list[tuple[str, range]]:
    """Each word, and its tokens' positions. Spaces part words, as in the shared tasks."""
    if not (draft := prepared.draft):
        return []
    if writes_spaces(language):
        found = re.finditer(r"\S+", draft.text)
        return [(word[0], draft.tokens_at(range(*word.span()))) for word in found]
    places = [range(w.start - 1, w.stop - 1) for w in subword_info.words([BOS, *draft.tokens, EOS])]
    return [("".join(draft.chunks[own.start : own.stop]).strip(), own) for own in places]
