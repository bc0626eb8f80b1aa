"""Word-level quality estimation: which words of a draft are wrong, and where some are missing."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fairseq_levt.decoding.backend import EditProbabilities
from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.errors import LevtError, SentenceError
from fairseq_levt.text.markup.spans import Protection
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS
from fairseq_levt.text.words import writes_spaces
from fairseq_levt.translation.pipeline import stages
from fairseq_levt.translation.pipeline.preprocessing import Preprocessor
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.pipeline.sentence import Sentence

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


def estimate_quality(
    segments: Sequence[Segment], preprocessor: Preprocessor, decoder: Decoder, threshold: float
) -> list[Estimate]:
    """Tag the words and gaps of each segment's draft. A tag is BAD above the `threshold`."""
    # A memory would fill an empty draft, and a hidden span would get no tag.
    protection = preprocessor.trained | preprocessor.named
    preprocessor = dataclasses.replace(
        preprocessor, memory=None, protection=protection, named=Protection(), hides_spans=False
    )
    sentences, estimates = stages.prepare(segments, preprocessor), []
    stages.raise_first_error(sentences)
    for row, sentence in enumerate(sentences):
        draft = sentence.draft.tokens if sentence.draft else ()
        try:
            probabilities = decoder.edit_probabilities(sentence.source, draft)
        except SentenceError as error:
            raise SentenceError(row, error.reason) from None
        if not (estimate := tag_words(sentence, probabilities, decoder.subword_info, threshold)):
            raise LevtError(f"{decoder.options.family} cannot tag a draft; use a levt_* model.")
        estimates.append(estimate)
    return estimates


def unmasking(sentence: Sentence) -> dict[int, str]:
    """Return a table for `str.translate` that replaces each mask by its span."""
    masked, draft = sentence.masked, sentence.masked_draft
    return {
        ord(masked.stand_ins[k][0]): (draft and draft.spellings.get(k)) or masked.spellings[k][0]
        for k in reversed(range(len(masked.spans)))
        if masked.is_masked(k)
    }


def tag_words(
    sentence: Sentence, probabilities: EditProbabilities, subwords: SubwordInfo, threshold: float
) -> Estimate | None:
    """Tag words and gaps, or return None for a model that gives no probabilities for gaps."""
    tokens, gaps = probabilities
    if gaps is None:
        return None

    def tag(text: str, probability: float) -> Tag:
        return Tag(text, "BAD" if probability > threshold else "OK", probability)

    words, masks, tags = _words(sentence, subwords), unmasking(sentence), []
    for text, own in words:
        # A word is as doubtful as its worst subword, or the worst gap in it.
        doubts = [*(tokens[at] for at in own), *(gaps[at] for at in own[1:])]
        tags.append(tag(text.translate(masks), max(doubts, default=0)))
    return Estimate(tags, [tag("", gaps[at]) for at in (*(own.start for _, own in words), -1)])


def _words(sentence: Sentence, subword_info: SubwordInfo) -> list[tuple[str, range]]:
    """Return each word with its tokens' positions. As in WMT's tasks, spaces separate words."""
    if not (draft := sentence.draft):
        return []
    if writes_spaces(sentence.target_encoder.language):
        found = re.finditer(r"\S+", draft.text)
        return [(word[0], draft.tokens_at(range(*word.span()))) for word in found]
    places = [range(w.start - 1, w.stop - 1) for w in subword_info.words([BOS, *draft.tokens, EOS])]
    return [("".join(draft.chunks[own.start : own.stop]).strip(), own) for own in places]
