"""The sentence that refinement starts from: nothing, a draft, a prefix or terms."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fairseq_levt.decoding.marks import (
    DRAFTED,
    JOINED,
    LOCKED,
    ORIGIN_SHIFT,
    TERM_END,
    TERM_START,
    UNPLACED,
)
from fairseq_levt.text.encoder import EncodedText
from fairseq_levt.text.phrases import Words, overlap
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS, UNK


@dataclass(frozen=True)
class Request:
    """What the user gives beside a source, as tokens without boundaries."""

    draft: Sequence[int] = ()
    terms: Sequence[Sequence[int]] = ()
    prefix: Sequence[int] = ()  # if it ends in </s>, it is the whole sentence
    # These three are positions in a draft without a prefix, which only its text can tell.
    occurrences: Sequence[Sequence[range]] | None = None  # of each term
    held: Sequence[range] = ()  # further terms
    locked: Sequence[range] = ()  # protected spans, which may touch their neighbours
    is_final: bool = False  # the draft takes its terms, and no other edit


@dataclass
class Start:
    tokens: list[int] = field(default_factory=lambda: [BOS, EOS])
    marks: list[int] = field(default_factory=lambda: [0, 0])

    def lock(self, span: range) -> None:
        for position in span:
            self.marks[position] |= LOCKED | (JOINED if position > span.start else 0)

    def hold(self, span: range, subword_info: SubwordInfo) -> None:
        """Locks a term, and guards each end that nothing sticks to yet."""
        self.lock(span)
        if not subword_info.unfinished[self.tokens[span.start - 1]]:
            self.marks[span.start] |= TERM_START
        if not subword_info.sticks_left[self.tokens[span.stop]]:
            self.marks[span.stop - 1] |= TERM_END


# Given a sentence, a term and the positions that it could take, returns the best of those.
Placer = Callable[[list[int], Sequence[int], list[int]], int]


class TermsDoNotFit(Exception):
    """The prefix leaves no place for a term."""


def build_start(
    request: Request,
    order: Sequence[int],
    subword_info: SubwordInfo,
    place: Placer,
    *,
    ordered: bool,
    soft: bool,
) -> Start:
    """Lays out the request, with its terms in this `order`."""
    start = _prefix_and_draft(request, subword_info)
    for held in () if soft else request.held:
        start.hold(_with_what_touches(start.tokens, held, subword_info), subword_info)
    if not order:
        return start
    free_marks = list(start.marks)
    spans = _find_terms(request, order, start.tokens, subword_info, ordered=ordered)
    for span in filter(None, spans):
        start.hold(span, subword_info)

    first_origins = list(itertools.accumulate(map(len, [request.draft, *request.terms])))
    in_order = ordered or not request.draft
    for index, number in enumerate(order):
        term = request.terms[number]
        if spans[index]:
            continue
        first = max((s.stop for s in spans[:index] if s and in_order), default=1)
        last = min((s.start for s in spans[index:] if s and ordered), default=len(start.tokens) - 1)
        gaps = [gap for gap in range(first, last + 1) if _takes_term(start, gap, subword_info)]
        if not gaps:
            raise TermsDoNotFit
        at = place(start.tokens, term, gaps) if request.draft and len(gaps) > 1 else gaps[-1]
        start.tokens[at:at] = term
        start.marks[at:at] = free_marks[at:at] = _origins(first_origins[number], len(term))
        size = len(term)
        spans = [range(s.start + size, s.stop + size) if s and s.start >= at else s for s in spans]
        spans[index] = span = range(at, at + size)
        start.hold(span, subword_info)
    if soft:
        start.marks = free_marks
    if not request.draft and not request.prefix:
        for span in filter(None, spans):
            start.marks[span.start] |= UNPLACED
    return start


def term_orders(terms: Sequence[Sequence[int]], limit: int) -> list[tuple[int, ...]]:
    """Up to `limit` distinct orders: the given one, then those that the fewest swaps reach."""
    orders = [tuple(range(len(terms)))]
    for order in orders if limit > 1 else ():
        for i, (first, second) in enumerate(itertools.pairwise(order)):
            swapped = (*order[:i], second, first, *order[i + 2 :])
            # Equal terms never pass each other, so no two orders read the same.
            if len(orders) < limit and terms[first] != terms[second] and swapped not in orders:
                orders.append(swapped)
    return orders


def _origins(earlier: int, count: int) -> list[int]:
    return [(earlier + number) << ORIGIN_SHIFT for number in range(1, count + 1)]


def _prefix_and_draft(request: Request, subword_info: SubwordInfo) -> Start:
    if not request.prefix and not request.draft:
        return Start()
    whole = EOS in request.prefix
    prefix = [token for token in request.prefix if token != EOS]
    pairs = zip(prefix, request.draft, strict=False)
    shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
    draft = [] if whole else request.draft[shared:]
    drafted = [origin | DRAFTED for origin in _origins(shared, len(draft))]
    start = Start(
        [BOS, *prefix, *draft, EOS],
        [0, *[LOCKED | JOINED] * len(prefix), *drafted, JOINED if whole else 0],
    )
    for span in request.locked:
        start.lock(range(span.start + 1, span.stop + 1))
    # The model can neither judge a word that it cannot spell, nor write it again.
    is_foreign = [token == UNK or subword_info.is_foreign[token] for token in start.tokens]
    for word in subword_info.words(start.tokens) if any(is_foreign) else ():
        if any(is_foreign[word.start : word.stop]):
            start.hold(word, subword_info)
    return start


def _takes_term(start: Start, position: int, subword_info: SubwordInfo) -> bool:
    left, right = start.tokens[position - 1], start.tokens[position]
    splits_word = subword_info.unfinished[left] or subword_info.sticks_left[right]
    return not (start.marks[position] & JOINED or splits_word)


def _find_terms(
    request: Request,
    order: Sequence[int],
    tokens: list[int],
    subword_info: SubwordInfo,
    *,
    ordered: bool,
) -> list[range | None]:
    """For each term, the first free place where the sentence has it already."""
    if len(tokens) == 2:
        return [None] * len(order)
    occurrences = request.occurrences
    if occurrences is None:
        sentence, *terms = (
            EncodedText.of_tokens(each, subword_info.vocabulary)
            for each in (tokens[1:-1], *request.terms)
        )
        occurrences = occurrences_in(sentence, terms)
    spans: list[range | None] = []
    taken: list[range] = []
    for number in order:
        after = taken[-1].stop if taken and ordered else 0
        if ordered and None in spans:  # An earlier term can only go after the prefix.
            after = max(after, len(request.prefix))
        free = (
            span
            for span in occurrences[number]
            if span.start >= after and not any(overlap(span, other) for other in taken)
        )
        if span := next(free, None):
            taken.append(span)
        spans.append(span and _with_what_touches(tokens, span, subword_info))
    return spans


def occurrences_in(sentence: EncodedText, terms: Sequence[EncodedText]) -> list[list[range]]:
    """The positions of each term. It compares text: after a bracket, a word has other pieces."""
    words = Words(sentence.text if terms else "")
    return [list(map(sentence.tokens_at, words.find(Words(term.text)))) for term in terms]


def _with_what_touches(tokens: list[int], span: range, subword_info: SubwordInfo) -> range:
    """From positions in a draft to positions in its sentence. An opening bracket stays with a
    term, or the term would touch the word before."""
    words = [
        word
        for word in subword_info.words(tokens)
        if overlap(word, range(span.start + 1, span.stop + 1))
    ]
    stop = span.stop + 1
    while stop < words[-1].stop and subword_info.sticks_left[tokens[stop]]:
        stop += 1
    return range(words[0].start, stop)
