"""Places a user's term, whose source word is unknown, where the sentence scores best.

The term takes the place of the words that it stands for, or goes between two words.
"""

from collections.abc import Sequence

import regex

from fairseq_levt.text.phrases import Words, capitalised, overlap
from fairseq_levt.text.symbols import EOS
from fairseq_levt.translation.pipeline.ownership import OutputOwners
from fairseq_levt.translation.pipeline.term_insertion import Change, TermInserter, replaceable_words

_PHRASE = regex.compile(r"[\w\s'\u2019-]+")  # A term replaces no punctuation.
_PLACES = 6  # Whole sentences are scored for so many places, where the term's start fits best.
# A sentence with fewer words has fewer tokens to pay for, so each word that goes costs this much.
_COST_OF_A_WORD = 1.5


def with_user_terms(inserter: TermInserter, owners: OutputOwners) -> OutputOwners:
    """Return the same text with the user's terms that it lacks."""
    terms = [term.text for term in inserter.sentence.user_terms]
    for term in sorted(terms, key=len, reverse=True):  # A long term may contain a short one.
        words = Words(owners.encoded.text)
        if not any(words.find(Words(term))):
            present = [place for other in terms for place in words.find(Words(other))]
            changes = _changes(inserter, owners, term, [*owners.terms, *owners.spans, *present])
            if best := _best(inserter, owners, changes):
                owners = inserter.apply(owners, [best])
    return owners


def _changes(
    inserter: TermInserter, owners: OutputOwners, term: str, taken: Sequence[range]
) -> list[list[Change]]:
    """List, for each place where the term may start, the ways to put it there."""
    text, encoder = owners.encoded.text, inserter.text_encoder
    words, places = replaceable_words(owners.encoded, Words(text)), []
    for first, word in enumerate(words):
        starts_sentence = not first and text[word.start].isupper() and term.islower()
        form = capitalised(term) if starts_sentence else term
        space = encoder.space_between(form, text[word.start :])
        own = [Change(range(word.start, word.start), form, "", space)]
        for last in words[first : first + len(term.split()) + 1]:
            old = range(word.start, last.stop)
            if _PHRASE.fullmatch(text, old.start, old.stop):
                own.append(Change(old, form))
        places.append(own)
    if words:
        end = words[-1].stop
        places.append([Change(range(end, end), term, encoder.space_between(text[:end], term))])

    def is_free(old: range) -> bool:
        return not any(overlap(old, t) if old else t.start < old.start < t.stop for t in taken)

    return [own for place in places if (own := [each for each in place if is_free(each.old)])]


def _best(
    inserter: TermInserter, owners: OutputOwners, places: list[list[Change]]
) -> Change | None:
    backend, source = inserter.decoder.backend, inserter.sentence.source
    text, encode = owners.encoded.text, inserter.text_encoder.tokens
    starts = []
    for change, *_ in places:
        head = text[: change.old.start]
        starts.append(encode(head + change.before + change.text)[: len(encode(head.rstrip())) + 1])
    if not starts or max(map(len, starts)) > backend.max_length:
        return None
    fits = [scores[-1] for scores in backend.score_sentences([source] * len(starts), starts)]
    rows = sorted(range(len(places)), key=lambda row: -fits[row])[:_PLACES]
    edited = {
        change: [*tokens, EOS]
        for row in rows
        for change in places[row]
        if len(tokens := inserter.apply(owners, [change]).encoded.tokens) <= backend.max_length
    }
    found = backend.score_sentences([source] * len(edited), list(edited.values()))
    totals = {
        change: sum(scores)
        - _COST_OF_A_WORD * len(text[change.old.start : change.old.stop].split())
        for change, scores in zip(edited, found, strict=True)
    }
    return max(totals, key=totals.__getitem__, default=None)
