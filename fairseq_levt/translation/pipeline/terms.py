"""Decodes sentences with their terms, and makes sure that the outputs have them.

If an output lacks a glossary term, that is inserted into its text, and the result is decoded a
second time, as a draft. A model without attention cannot tell where a term belongs, so its decoder
gets glossary terms as it gets a user's.
"""

import dataclasses
from collections.abc import Sequence

from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.text.phrases import Words
from fairseq_levt.text.subwords.encoder import EncodedText
from fairseq_levt.translation.pipeline.decoding import Attempt, decode, length_limit
from fairseq_levt.translation.pipeline.ownership import divide_output
from fairseq_levt.translation.pipeline.sentence import Outcome, Sentence
from fairseq_levt.translation.pipeline.term_insertion import TermInserter


def decode_with_terms(sentences: Sequence[Sentence], decoder: Decoder, nbest: int | None) -> None:
    """Give sentences their outcomes, from their drafts and the terms that can be placed at once."""
    attempts = [_first_attempt(sentence, decoder) for sentence in sentences]
    for sentence, outcomes in zip(sentences, decode(attempts, decoder, nbest), strict=True):
        sentence.outcomes = outcomes


def enforce_terms(sentences: Sequence[Sentence], decoder: Decoder, nbest: int | None) -> None:
    """Replace each of the `nbest` first outcomes that lacks a term by a second attempt."""
    attempts, places = [], []
    for sentence in sentences if decoder.backend.has_attention else ():
        is_done = sentence.segment.prefix or (sentence.draft and decoder.options.soft_terms)
        if (sentence.glossary_terms or _has_unspaced_terms(sentence)) and not is_done:
            sentence.outcomes = outcomes = list(sentence.outcomes[:nbest])
            for rank, outcome in enumerate(outcomes):
                if attempt := _second_attempt(sentence, outcome, decoder):
                    attempts.append(attempt)
                    places.append((outcomes, rank))
    for (outcomes, rank), again in zip(places, decode(attempts, decoder), strict=True):
        if again:
            hypothesis = _continued(outcomes[rank].hypothesis, again[0].hypothesis)
            outcomes[rank] = Outcome(hypothesis, again[0].text)


def _first_attempt(sentence: Sentence, decoder: Decoder) -> Attempt:
    draft, prefix = sentence.repaired_match or sentence.draft, sentence.segment.prefix
    owners = divide_output(sentence, draft, is_draft=True) if draft else None
    terms = sentence.user_terms
    if prefix or not decoder.backend.has_attention:
        missing = owners.missing if owners and not prefix else sentence.glossary_terms
        terms = [*terms, *(sentence.target_encoder.term(term.forms[0]) for term in missing)]
    elif draft and owners:
        if not decoder.options.soft_terms:  # The model would delete the others; they come later.
            owners.missing = list(filter(sentence.expects, owners.missing))
        limit = decoder.length_limit(sentence.source, draft.tokens)
        if owners.missing and len(draft.tokens) <= limit:
            owners = TermInserter(sentence, decoder).insert(owners)
    elif _has_unspaced_terms(sentence):
        terms = ()
    # A model that cannot see where a match differs would edit it anywhere.
    is_final = bool(sentence.repaired_match) and not sentence.sees_differences
    original = sentence.draft.tokens if sentence.draft else ()
    return Attempt(sentence, terms, owners, original, is_final)


def _second_attempt(sentence: Sentence, outcome: Outcome, decoder: Decoder) -> Attempt | None:
    tokens, options = outcome.hypothesis.tokens, decoder.options
    output = EncodedText(outcome.text, tokens, sentence.target_encoder.vocabulary)
    owners = divide_output(sentence, output, is_draft=bool(sentence.draft))
    is_final = not (options.soft_terms or all(map(sentence.expects, owners.missing)))
    inserter = TermInserter(sentence, decoder)
    if owners.missing:
        owners = inserter.insert(owners)
    elif not _has_unspaced_terms(sentence) or _has_user_terms(sentence, outcome.text, decoder):
        return None
    elif not outcome.text:
        return Attempt(sentence, sentence.user_terms)
    if not sentence.draft:
        owners = inserter.make_room(owners, length_limit(sentence, decoder))
    return Attempt(sentence, sentence.user_terms, owners, tokens, is_final)


def _has_unspaced_terms(sentence: Sentence) -> bool:
    """Without spaces, subwords cut across a term, so it is first looked for in the output."""
    return any(not sentence.target_encoder.is_spaced(term.text) for term in sentence.user_terms)


def _has_user_terms(sentence: Sentence, text: str, decoder: Decoder) -> bool:
    words, taken = Words(text), list[range]()
    for term in sentence.user_terms:
        after = taken[-1].stop if taken and not decoder.options.unordered_terms else 0
        free = (p for p in words.find(Words(term.text)) if p.start >= after and p not in taken)
        if not (place := next(free, None)):
            return False
        taken.append(place)
    return True


def _continued(first: Hypothesis, second: Hypothesis) -> Hypothesis:
    """Join two attempts. The first's score is kept: the second's only says how much was kept."""
    return dataclasses.replace(
        second,
        score=first.score if first.tokens else second.score,
        steps=first.steps + second.steps,
        passes=first.passes + second.passes,
        met_limit=first.met_limit or second.met_limit,
        edits=first.edits + second.edits,
    )
