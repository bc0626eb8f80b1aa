"""Decides which sentence of a paragraph each of a user's terms belongs to."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz import fuzz

from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.text.source_factors import without_factors
from fairseq_levt.text.subwords.encoder import EncodedText
from fairseq_levt.translation.pipeline.sentence import Sentence

_LIKE_A_WORD = 80  # percent; a sentence with a word this close to a term wins over any other


def choose_sentences(
    terms: Sequence[EncodedText], sentences: Sequence[Sentence], decoder: Decoder
) -> list[int]:
    """Return a sentence's index for each term. The sentences were translated without the terms."""
    fits = np.array([[_fit(term, sentence, decoder) for sentence in sentences] for term in terms])
    if not decoder.options.orders_terms:
        return [int(row.argmax()) for row in fits]
    # Ordered terms keep their order, so each adds the best total of those before it.
    for row in range(1, len(fits)):
        fits[row] += np.maximum.accumulate(fits[row - 1])
    chosen = [len(sentences) - 1]
    for totals in fits[::-1]:
        chosen.append(int(totals[: chosen[-1] + 1].argmax()))
    return chosen[:0:-1]


def _fit(term: EncodedText, sentence: Sentence, decoder: Decoder) -> float:
    """Rate a sentence for a term, by its spelling or else by the model's log-probability."""
    outcome = sentence.outcomes[0]
    texts = (sentence.masked.source, outcome.text)
    likeness = max(
        fuzz.partial_ratio(f" {term.text} ".lower(), f" {text} ".lower()) for text in texts
    )
    if likeness >= _LIKE_A_WORD:
        return float(likeness)
    backend, source = decoder.backend, without_factors(sentence.source)
    tokens = outcome.hypothesis.tokens
    if sentence.fixed_output is not None or len(tokens) + len(term.tokens) > backend.max_length:
        return -1000.0
    if backend.has_first_pass:
        return float(backend.first_pass_support(source)[list(term.tokens)].mean())
    if backend.has_attention:
        return max(backend.score_gaps(source, tokens, term.tokens, range(len(tokens) + 1)))
    return 0.0
