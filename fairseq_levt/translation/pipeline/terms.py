"""Decodes sentences with their terms, and makes sure that the outputs have them.

If an output lacks a glossary term, that is inserted into its text, and the result is decoded a
second time, as a draft. A model without attention cannot tell where a term belongs, so its decoder
gets glossary terms as it gets a user's. With a scorer, a user's terms take the second route too.
"""

import copy
import dataclasses
from collections.abc import Sequence

from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.text.phrases import Words
from fairseq_levt.text.source_factors import without_factors
from fairseq_levt.text.subwords.encoder import EncodedText
from fairseq_levt.translation.pipeline.decoding import Attempt, decode, length_limit
from fairseq_levt.translation.pipeline.ownership import OutputOwners, divide_output
from fairseq_levt.translation.pipeline.sentence import Outcome, Sentence
from fairseq_levt.translation.pipeline.term_insertion import TermInserter
from fairseq_levt.translation.pipeline.term_scoring import with_user_terms


def decode_with_terms(sentences: Sequence[Sentence], decoder: Decoder, nbest: int | None) -> None:
    """Give sentences their outcomes, from their drafts and the terms that can be placed at once."""
    for sentence in () if decoder.options.orders_terms else sentences:
        sentence.user_terms = list({term.text: term for term in sentence.user_terms}.values())
    sentences = _without_needless_hints(sentences, decoder, nbest)
    attempts = [_first_attempt(sentence, decoder) for sentence in sentences]
    for sentence, outcomes in zip(sentences, decode(attempts, decoder, nbest), strict=True):
        sentence.outcomes = outcomes
    if unrelated := [s for s in sentences if s.outcomes and s.outcomes[0].hypothesis.is_unrelated]:
        for sentence in unrelated:
            sentence.replace_draft()
        decode_with_terms(unrelated, decoder, nbest)


def enforce_terms(sentences: Sequence[Sentence], decoder: Decoder, nbest: int | None) -> None:
    """Replace each of the `nbest` first outcomes that lacks a term by a second attempt."""
    attempts, places = [], []
    for sentence in sentences if decoder.backend.has_attention else ():
        is_done = sentence.segment.prefix or (sentence.draft and decoder.options.soft_terms)
        if (sentence.glossary_terms or _places_terms_later(sentence, decoder)) and not is_done:
            sentence.outcomes = outcomes = list(sentence.outcomes[:nbest])
            for rank, outcome in enumerate(outcomes):
                if attempt := _second_attempt(sentence, outcome, decoder):
                    attempts.append(attempt)
                    places.append((outcomes, rank))
    for (outcomes, rank), again in zip(places, decode(attempts, decoder), strict=True):
        if again:
            hypothesis = _continued(outcomes[rank].hypothesis, again[0].hypothesis)
            outcomes[rank] = Outcome(hypothesis, again[0].text)


def _without_needless_hints(
    sentences: Sequence[Sentence], decoder: Decoder, nbest: int | None
) -> list[Sentence]:
    """Finish the sentences whose plain translation has their terms, and return the others.

    This is tried only for a term of several words. A model learns that a term replaces one word, so
    when it sees `mot de passe` for `password`, it writes `mot de mot de passe`.
    """
    plain = {}
    for row, sentence in enumerate(sentences):
        is_free = not (sentence.draft or sentence.user_terms or sentence.segment.prefix)
        phrases = (term for term in sentence.glossary_terms if " " in term.forms[0])
        if is_free and any(map(sentence.expects, phrases)):
            plain[row] = copy.copy(sentence)
            plain[row].source = without_factors(sentence.source)
    found, done = decode(list(map(Attempt, plain.values())), decoder, nbest), set()
    for (row, sentence), outcomes in zip(plain.items(), found, strict=True):
        if outcomes and not _owners(sentence, outcomes[0]).missing:
            sentences[row].source, sentences[row].outcomes = sentence.source, outcomes
            done.add(row)
    return [sentence for row, sentence in enumerate(sentences) if row not in done]


def _owners(sentence: Sentence, outcome: Outcome) -> OutputOwners:
    output = EncodedText(
        outcome.text, outcome.hypothesis.tokens, sentence.target_encoder.vocabulary
    )
    return divide_output(sentence, output, is_draft=bool(sentence.draft))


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
        if _scores_terms(decoder) and len(draft.tokens) <= limit:
            owners = with_user_terms(TermInserter(sentence, decoder), owners)
    elif _places_terms_later(sentence, decoder):
        terms = ()
    # A model that cannot see where a match differs would edit it anywhere.
    is_final = bool(sentence.repaired_match) and not sentence.sees_differences
    original = sentence.draft.tokens if sentence.draft else ()
    return Attempt(sentence, terms, owners, original, is_final)


def _second_attempt(sentence: Sentence, outcome: Outcome, decoder: Decoder) -> Attempt | None:
    tokens, options = outcome.hypothesis.tokens, decoder.options
    owners = _owners(sentence, outcome)
    is_final = not (options.soft_terms or all(map(sentence.expects, owners.missing)))
    inserter = TermInserter(sentence, decoder)
    if owners.missing:
        owners = inserter.insert(owners)
    elif not _places_terms_later(sentence, decoder) or _has_user_terms(
        sentence, outcome.text, decoder
    ):
        return None
    elif not outcome.text:
        return Attempt(sentence, sentence.user_terms)
    if _scores_terms(decoder):
        owners = with_user_terms(inserter, owners)
    if not sentence.draft:
        owners = inserter.make_room(owners, length_limit(sentence, decoder))
    return Attempt(sentence, sentence.user_terms, owners, tokens, is_final)


def _scores_terms(decoder: Decoder) -> bool:
    return decoder.backend.has_scorer and not decoder.options.orders_terms


def _places_terms_later(sentence: Sentence, decoder: Decoder) -> bool:
    """Tell if a user's terms are first looked for in a translation that was made without them.

    That is also needed in a script without spaces, where subwords cut across a term.
    """
    is_spaced = sentence.target_encoder.is_spaced
    return any(_scores_terms(decoder) or not is_spaced(term.text) for term in sentence.user_terms)


def _has_user_terms(sentence: Sentence, text: str, decoder: Decoder) -> bool:
    words, taken = Words(text), list[range]()
    for term in sentence.user_terms:
        after = taken[-1].stop if taken and decoder.options.orders_terms else 0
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
