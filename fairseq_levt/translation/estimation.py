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
    """Return a table for `str.translate` that replaces each mask by its span."""
    masked, draft = prepared.masked, prepared.masked_draft
    return {
        ord(masked.stand_ins[k]): (draft and draft.spellings.get(k)) or masked.spellings[k][0]
        for k in reversed(range(len(masked.spans)))
        if masked.is_masked(k)
    }


def tag_words(
    prepared: PreparedSegment,
    edit_probabilities: EditProbabilities,
    subword_info: SubwordInfo,
    language: str,
    threshold: float,
) -> Estimate:
    """Tag words and gaps. A word is as doubtful as its worst subword, or the worst gap in it."""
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
    """Return each word with its tokens' positions. As in WMT's tasks, spaces separate words."""
    if not (draft := prepared.draft):
        return []
    if writes_spaces(language):
        found = re.finditer(r"\S+", draft.text)
        return [(word[0], draft.tokens_at(range(*word.span()))) for word in found]
    places = [range(w.start - 1, w.stop - 1) for w in subword_info.words([BOS, *draft.tokens, EOS])]
    return [("".join(draft.chunks[own.start : own.stop]).strip(), own) for own in places]
