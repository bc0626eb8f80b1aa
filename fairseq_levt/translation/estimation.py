"""Word-level quality estimation: which words of a draft are wrong, and where some are missing."""

import re
from dataclasses import dataclass
from typing import Literal

from fairseq_levt.decoding.base import Doubts
from fairseq_levt.text.subword_info import Spelling
from fairseq_levt.text.symbols import BOS, EOS
from fairseq_levt.text.words import writes_spaces
from fairseq_levt.translation.pipeline.segment import Job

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


def unmasking(job: Job) -> dict[int, str]:
    """For `str.translate`: each mask's own text."""
    pairs = zip(job.masked.stand_ins[::-1], job.masked.spans[::-1], strict=True)
    return {ord(mask): span.text for mask, span in pairs if mask != span.text}


def tag_words(
    job: Job, doubts: Doubts, spelling: Spelling, language: str, threshold: float
) -> Estimate:
    """A word is as doubtful as its worst piece, or as the worst gap between its pieces."""
    assert doubts.gaps

    def tag(text: str, probability: float) -> Tag:
        return Tag(text, "BAD" if probability > threshold else "OK", probability)

    words, masks = _words(job, spelling, language), unmasking(job)
    return Estimate(
        [
            tag(
                text.translate(masks),
                max(
                    [*(doubts.tokens[at] for at in own), *(doubts.gaps[at] for at in own[1:])],
                    default=0,
                ),
            )
            for text, own in words
        ],
        [tag("", doubts.gaps[at]) for at in (*(own.start for _, own in words), -1)],
    )


def _words(job: Job, spelling: Spelling, language: str) -> list[tuple[str, range]]:
    """Each word, and its tokens' positions. Spaces part words, as in the shared tasks."""
    if not (draft := job.draft):
        return []
    if writes_spaces(language):
        found = re.finditer(r"\S+", draft.text)
        return [(word[0], draft.tokens_at(range(*word.span()))) for word in found]
    places = [range(w.start - 1, w.stop - 1) for w in spelling.words([BOS, *draft.tokens, EOS])]
    return [("".join(draft.chunks[own.start : own.stop]).strip(), own) for own in places]
