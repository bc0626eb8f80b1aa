"""Word alignments and word confidences for a finished translation.

Both are computed from the final text, so their offsets also hold after terms were inserted and
protected spans were restored. A word is what Unicode's rules say, so punctuation counts too.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.errors import SentenceError
from fairseq_levt.text.markup.masking import MaskedSource
from fairseq_levt.text.markup.spans import Span
from fairseq_levt.text.subwords.encoder import EncodedText
from fairseq_levt.text.words import word_spans
from fairseq_levt.translation.pipeline.sentence import Outcome, Sentence


@dataclass(frozen=True)
class Alignment:
    """Links a word of a translation to the source word that it most likely translates."""

    source_word: str
    source_start: int  # source[source_start:source_end] is the source word
    source_end: int
    target_word: str
    target_start: int  # the same, in the translation's text
    target_end: int
    probability: float  # of this source word, among all words of its sentence


@dataclass(frozen=True)
class Confidence:
    """How sure the model is of one word of a translation."""

    word: str
    start: int  # text[start:end] is the word
    end: int
    probability: float


class _Word(NamedTuple):
    text: str
    start: int  # in the whole segment, which may have several sentences
    end: int
    masked: range = range(0)  # its characters in the text that the model reads


class SentencePair:
    """The words of one sentence and of its translation."""

    def __init__(
        self, decoder: Decoder, sentence: Sentence, outcome: Outcome, start: int, offset: int
    ) -> None:
        """`start` is where the sentence is in its segment, and `offset` its text in the output."""
        self.decoder, self.sentence, self.source = decoder, sentence, sentence.encoded
        source, text = sentence.masked, outcome.text
        spans = [
            Span.at(text, place.start, place.stop, source.spans[number].subtype)
            for number, place in outcome.places.items()
        ]
        target = MaskedSource(
            text,
            source.protection,
            source.trained,
            spans=source.protection.spans(text) if sentence.is_exact else spans,
            can_read=sentence.target_encoder.can_read,
        )
        self.target = sentence.target_encoder(target.text)
        if (length := len(self.target.tokens)) > (limit := decoder.backend.max_length):
            raise SentenceError(0, f"its output has {length} tokens; the model can read {limit}")
        self.source_words, self.source_spans = _words(source, self.source, start)
        self.target_words, self.target_spans = _words(target, self.target, offset)

    def alignments(self) -> list[Alignment]:
        """Align each target word. A protected span is aligned to the span that it copies."""
        links, unused = [], dict(enumerate(self.source_spans))
        for span in self.target_spans:
            forms = self.sentence.masked.spellings
            number = next((k for k in unused if span.text in forms[k]), None)
            if number is not None and span.text.strip():
                links.append(Alignment(*unused.pop(number)[:3], *span[:3], 1.0))
        if self.source_words and self.target_words:
            probabilities = self.decoder.align_words(
                self.sentence.source,
                self.target.tokens,
                [self.sentence.source_positions(word.masked) for word in self.source_words],
                [self.target.tokens_at(word.masked) for word in self.target_words],
            )
            for word, row in zip(self.target_words, probabilities, strict=True):
                original = self.source_words[row.argmax()]
                fields: list[Any] = [*original[:3], *word[:3], float(row.max())]
                links.append(Alignment(*fields))
        return sorted(links, key=lambda link: link.target_start)

    def confidences(self) -> list[Confidence]:
        """Multiply the confidences of each word's tokens. A protected span is always certain."""
        found = [Confidence(*span[:3], 1.0) for span in self.target_spans if span.text.strip()]
        if self.target_words:
            tokens = self.decoder.token_confidences(self.sentence.source, self.target.tokens)
            for word in self.target_words:
                probability = np.prod(tokens[self.target.tokens_at(word.masked)])
                found.append(Confidence(*word[:3], float(probability)))
        return sorted(found, key=lambda each: each.start)


def _words(
    masked: MaskedSource, encoded: EncodedText, offset: int
) -> tuple[list[_Word], list[_Word]]:
    """Return the words outside the protected spans that the model can see, and the spans."""
    words = []
    starts = [(0, 0)]  # where each stretch between two spans starts, before and after masking
    starts += [(s.end, place.stop) for s, place in zip(masked.spans, masked.places, strict=True)]
    ends = [*(span.start for span in masked.spans), len(masked.source)]
    for (start, masked_start), end in zip(starts, ends, strict=True):
        stretch, shift = masked.source[start:end], offset + start
        for word in word_spans(stretch):
            place = range(masked_start + word.start, masked_start + word.stop)
            if encoded.tokens_at(place):
                text = stretch[word.start : word.stop]
                words.append(_Word(text, shift + word.start, shift + word.stop, place))
    return words, [_Word(s.text, offset + s.start, offset + s.end) for s in masked.spans]
