"""Puts missing glossary terms into a sentence.

A term takes the place of the word that is most strongly aligned to the term's source words.
"""

import itertools
from typing import NamedTuple

import regex

from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.text.phrases import Words, capitalised, overlap
from fairseq_levt.text.source_factors import own_positions, without_factors
from fairseq_levt.text.subwords.encoder import EncodedText
from fairseq_levt.text.symbols import BOS, EOS
from fairseq_levt.text.words import is_unspaced, is_word
from fairseq_levt.translation.pipeline.ownership import OutputOwners
from fairseq_levt.translation.pipeline.sentence import Sentence, Term

# Below this much of `Decoder.alignment_scores`, no word is taken to translate the source word.
_COUNTERPART = 0.1
_NEIGHBOUR = 0.3  # of the best word's, for the next to belong to the same phrase
_HIRAGANA = regex.compile(r"\p{Hiragana}")


class Change(NamedTuple):
    """Puts a `text`, with any spaces around it, in the place of some `old` characters."""

    old: range
    text: str
    before: str = ""
    after: str = ""


class TermInserter:
    """Edits the text of a sentence's draft or output, so that it holds the sentence's terms."""

    def __init__(self, sentence: Sentence, decoder: Decoder) -> None:
        self.sentence, self.decoder, self.text_encoder = sentence, decoder, sentence.target_encoder

    def insert(self, owners: OutputOwners) -> OutputOwners:
        """Return the same text with its missing terms put in."""
        sentence, output = self.sentence, owners.encoded
        words = Words(output.text)
        user_terms = [
            place for term in sentence.user_terms for place in words.find(Words(term.text))
        ]
        taken = [*owners.terms, *owners.spans, *user_terms]
        candidates = replaceable_words(output, words)
        source = sentence.source
        anchors = [sentence.source_positions(term.span) for term in owners.missing]
        if sentence.draft:  # Its words translate the source's own, and not the terms beside them.
            own = own_positions(source)
            source = without_factors(source)
            anchors = [[own.index(at) for at in anchor if at in own] for anchor in anchors]
        alignment_scores = self.decoder.alignment_scores(source, output.tokens, anchors)
        encoded = [output.tokens_at(word) for word in candidates]
        scores = [
            [sum(own[t] for t in word) / max(1, len(word)) for word in encoded]
            for own in alignment_scores
        ]
        changes: dict[int, Change] = {}
        # The term with the surest alignment chooses first.
        for number in sorted(range(len(scores)), key=lambda k: -max(scores[k], default=0)):
            term = owners.missing[number]
            if old := _counterpart(term, output.text, words, candidates, scores[number], taken):
                taken.append(old)
                changes[number] = _replacement(term, output.text, old)
        for number, term in enumerate(owners.missing):
            if number not in changes:
                changes[number] = self._insertion(term, output, taken)
        return self.apply(owners, [changes[number] for number in sorted(changes)])

    def make_room(self, owners: OutputOwners, limit: int) -> OutputOwners:
        """Drop the last of the model's own words, until the terms that are to come fit too."""
        while True:
            text, words = owners.encoded.text, Words(owners.encoded.text)
            user_terms = self.sentence.user_terms
            found = [next(words.find(Words(term.text)), None) for term in user_terms]
            coming = sum(len(t.tokens) for t, at in zip(user_terms, found, strict=True) if not at)
            excess = len(owners.encoded.tokens) + coming - limit
            kept = [*owners.terms, *owners.spans, *filter(None, found)]
            free = [word for word in words.spans if not any(overlap(word, k) for k in kept)]
            if excess <= 0 or not free:
                return owners
            last = free[-1]
            gap = " " * (text[last.stop : last.stop + 1].strip() != "")
            start = len(text[: last.start].rstrip())
            nothing = Change(range(start, last.stop), "", before=gap * bool(start))
            owners = self.apply(owners, [nothing])

    def _insertion(self, term: Term, output: EncodedText, taken: list[range]) -> Change:
        form, offsets = term.forms[0], [0, *output.ends]
        words = self.decoder.subword_info.words([BOS, *output.tokens, EOS])
        last = len(output.tokens)
        stop = [last - 1] if last > 1 and not is_word(output.chunks[-1]) else []
        gaps = [
            gap
            for gap in sorted({*(word.start - 1 for word in words), *stop, last})
            if not any(place.start < offsets[gap] < place.stop for place in taken)
        ]
        tokens = self.text_encoder.term(form).tokens
        at = offsets[self.decoder.best_gap(self.sentence.source, output.tokens, tokens, gaps)]
        at = at or len(output.text) - len(output.text.lstrip())
        before, after = output.text[:at], output.text[at:]
        if before.strip():
            return Change(range(at, at), form, self.text_encoder.space_between(before, form))
        return Change(range(at, at), form, "", self.text_encoder.space_between(form, after))

    def apply(self, owners: OutputOwners, changes: list[Change]) -> OutputOwners:
        """Make changes that do not overlap. Their texts count as terms."""
        old, text, done = owners.encoded.text, "", 0
        changes = sorted(changes, key=lambda c: (c.old.start, len(c.old)))
        terms, shifts = list[range](), []
        for change in changes:
            text += old[done : change.old.start] + change.before
            if change.text:
                terms.append(range(len(text), len(text) + len(change.text)))
            text += change.text + change.after
            done = change.old.stop
            shifts.append((done, len(text) - done))

        def moved(place: range) -> range:
            shift = next((shift for end, shift in reversed(shifts) if end <= place.start), 0)
            return range(place.start + shift, place.stop + shift)

        text += old[done:]
        output = self.text_encoder(text if old.strip() else text.strip())
        return OutputOwners(
            output, [*map(moved, owners.terms), *terms], list(map(moved, owners.spans))
        )


def replaceable_words(sentence: EncodedText, words: Words) -> list[range]:
    """Return the words that a term may replace. Without spaces: tokens, less their particles."""

    def group(span: range) -> object:
        first = sentence.text[span.start]
        if is_unspaced(first):
            return sentence.tokens_at(span).stop, bool(_HIRAGANA.match(first))
        return span

    spans = (span for span, word in zip(words.spans, words.words, strict=True) if is_word(word))
    runs = (list(run) for _, run in itertools.groupby(spans, group))
    return [range(run[0].start, run[-1].stop) for run in runs]


def _counterpart(
    term: Term,
    text: str,
    words: Words,
    candidates: list[range],
    scores: list[float],
    taken: list[range],
) -> range | None:
    """Find the characters that translate the term's source words. Its own inflection wins."""

    def is_free(place: range) -> bool:
        return not any(overlap(place, other) for other in taken)

    if inflected := next(filter(is_free, words.find(Words(term.forms[0]), term.same)), None):
        return inflected
    free = [number for number, word in enumerate(candidates) if is_free(word)]
    best = max(free, key=scores.__getitem__, default=None)
    if best is None or scores[best] < _COUNTERPART:
        return None

    def goes_on(left: int, neighbour: int) -> bool:
        if neighbour not in free or scores[neighbour] < _NEIGHBOUR * scores[best]:
            return False
        between = range(candidates[left].stop, candidates[left + 1].start)
        joint = text[between.start : between.stop]
        return is_free(between) and (joint in ("", "-") or (term.is_phrase and joint.isspace()))

    first = last = best
    while goes_on(first - 1, first - 1):
        first -= 1
    while goes_on(last, last + 1):
        last += 1
    return range(candidates[first].start, candidates[last].stop)


def _replacement(term: Term, text: str, old: range) -> Change:
    form = term.forms[0]
    starts_sentence = not is_word(text[: old.start]) and text[old.start].isupper()
    if starts_sentence and form.islower():
        form = capitalised(form)
    return Change(old, form)
