"""Builds the sentence that refinement starts from, out of a draft, a prefix and terms."""

import enum
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.marks import (
    DRAFTED,
    JOINED,
    LOCKED,
    ORIGIN_SHIFT,
    TERM_END,
    TERM_START,
    UNPLACED,
)
from fairseq_levt.text.phrases import Words, overlap
from fairseq_levt.text.subwords.encoder import EncodedText
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS, UNK


@dataclass(frozen=True, kw_only=True)
class Request:
    """One sentence to decode, as tokens without <s> and </s>."""

    source: Sequence[int] = ()
    draft: Sequence[int] = ()
    terms: Sequence[Sequence[int]] = ()
    prefix: Sequence[int] = ()  # if it ends in </s>, it is the whole sentence
    # These three hold positions in the draft, which are found in its text. They need no prefix.
    occurrences: Sequence[Sequence[range]] | None = None  # where the draft has each term already
    held: Sequence[range] = ()  # other terms that the draft must keep
    locked: Sequence[range] = ()  # protected spans, which may touch their neighbours
    is_final: bool = False  # the terms are inserted into the draft, but nothing else is edited

    @property
    def is_blank(self) -> bool:
        """Whether it comes from a blank line, which stays blank."""
        return not (self.source or self.draft or self.terms or set(self.prefix) - {EOS})


class Mode(enum.IntEnum):
    """What the model may do with a sentence."""

    WRITE = 0  # write it, around any prefix and terms
    EDIT = 1  # edit a draft, where it is sure enough
    KEEP = 2  # only score it: it is a final draft, a blank line or a complete prefix
    JUDGE = 3  # only list the edits that the editor considers for a draft


@dataclass
class Start:
    """A sentence that a backend is to refine. Its lists include <s> and </s>."""

    source: Sequence[int]
    tokens: list[int] = field(default_factory=lambda: [BOS, EOS])
    marks: list[int] = field(default_factory=lambda: [0, 0])  # marks.py explains them
    scores: list[float] = field(default_factory=list)  # log-probabilities, if a model wrote it
    limit: int = 0  # the most tokens that the output may have
    mode: Mode = Mode.WRITE
    threshold: float = 0.0  # the probability that an edit to a draft must exceed
    candidates: int = 1  # how many hypotheses are wanted

    @property
    def is_empty(self) -> bool:
        return len(self.tokens) == 2

    @property
    def is_draft(self) -> bool:
        return self.mode != Mode.WRITE

    def lock(self, span: range) -> None:
        """Forbid deleting these tokens, and inserting between them."""
        for position in span:
            self.marks[position] |= LOCKED | (JOINED if position > span.start else 0)

    def hold(self, span: range, subword_info: SubwordInfo) -> None:
        """Lock a term, and keep subwords from sticking to those of its ends that are free."""
        self.lock(span)
        if not subword_info.unfinished[self.tokens[span.start - 1]]:
            self.marks[span.start] |= TERM_START
        if not subword_info.sticks_left[self.tokens[span.stop]]:
            self.marks[span.stop - 1] |= TERM_END


def each_candidate(starts: Sequence[Start]) -> list[Start]:
    """Repeat each start once for each of its candidates."""
    return [start for start in starts for _ in range(start.candidates)]


def by_start(hypotheses: Sequence[Hypothesis], starts: Sequence[Start]) -> list[list[Hypothesis]]:
    """Group the hypotheses of all candidates by their starts."""
    remaining = iter(hypotheses)
    return [list(itertools.islice(remaining, start.candidates)) for start in starts]


# Takes a sentence, a term and some gaps, and returns the best gap, as `Decoder.best_gap` does.
ChooseGap = Callable[[Sequence[int], Sequence[int], Sequence[int]], int]


class TermsDoNotFit(Exception):
    """The prefix leaves no place for a term."""


def build_start(
    request: Request,
    order: Sequence[int],
    subword_info: SubwordInfo,
    choose_gap: ChooseGap,
    *,
    ordered: bool,
    soft: bool,
) -> Start:
    """Build the initial sentence of a request, with its terms in this `order`.

    A term that the draft has already is locked there, and any other is inserted. Without a draft
    or a prefix, the terms are marked as unplaced, and the model places them as it writes.
    """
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
        at = gaps[-1]
        if request.draft:
            at = 1 + choose_gap(start.tokens[1:-1], term, [gap - 1 for gap in gaps])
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
    """Return up to `limit` orders of the terms: the given one, then those fewest swaps away."""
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
        return Start(request.source)
    whole = EOS in request.prefix
    prefix = [token for token in request.prefix if token != EOS]
    pairs = zip(prefix, request.draft, strict=False)
    shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
    draft = [] if whole else request.draft[shared:]
    drafted = [origin | DRAFTED for origin in _origins(shared, len(draft))]
    start = Start(
        request.source,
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
    """Return for each term the first free place where the sentence has it already, or None."""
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
    """Find the positions of each term by its text, since its subwords depend on the context."""
    words = Words(sentence.text if terms else "")
    return [list(map(sentence.tokens_at, words.find(Words(term.text)))) for term in terms]


def _with_what_touches(tokens: list[int], span: range, subword_info: SubwordInfo) -> range:
    """Turn a term's positions in a draft into positions in the start, with what sticks to it.

    An opening bracket is included, because deleting it would join the term to the word before.
    """
    words = [
        word
        for word in subword_info.words(tokens)
        if overlap(word, range(span.start + 1, span.stop + 1))
    ]
    stop = span.stop + 1
    while stop < words[-1].stop and subword_info.sticks_left[tokens[stop]]:
        stop += 1
    return range(words[0].start, stop)
