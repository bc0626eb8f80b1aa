"""The sentence that refinement starts from: nothing, a draft, a prefix or terms."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from fairseq_levt.decoding.spelling import Spelling
from fairseq_levt.decoding.state import DRAFTED, JOINED, LOCKED, TERM_END, TERM_START, UNPLACED
from fairseq_levt.edits.symbols import BOS, EOS, UNK


@dataclass(frozen=True)
class Request:
    """What the user gives beside a source, as tokens without boundaries."""

    draft: Sequence[int] = ()
    terms: Sequence[Sequence[int]] = ()
    prefix: Sequence[int] = ()  # if it ends in </s>, it is the whole sentence


# A source's tokens to the target terms that a glossary calls for.
TermFinder = Callable[[list[int]], list[list[int]]]


@dataclass(frozen=True)
class RequestCompleter:
    """Adds what the user need not give with each sentence. Every route goes through it."""

    find_terms: TermFinder | None = None
    source_is_draft: bool = False

    def __call__(self, source: list[int], given: Request) -> Request:
        typed = [list(term) for term in given.terms]
        found = self.find_terms(source) if self.find_terms else []
        draft = given.draft or (source if self.source_is_draft else ())
        return Request(draft, typed + [term for term in found if term not in typed], given.prefix)


@dataclass
class Start:
    tokens: list[int] = field(default_factory=lambda: [BOS, EOS])
    marks: list[int] = field(default_factory=lambda: [0, 0])

    def lock(self, span: range, *, as_term: bool = False) -> None:
        for position in span:
            self.marks[position] |= LOCKED | (JOINED if position > span.start else 0)
        if as_term:
            self.marks[span.start] |= TERM_START
            self.marks[span.stop - 1] |= TERM_END


# Given a sentence, a term and the positions that it could take, returns the best of those.
Placer = Callable[[list[int], Sequence[int], list[int]], int]


class TermsDoNotFit(Exception):
    """The prefix leaves no place for a term."""


def build_start(
    request: Request,
    terms: Sequence[Sequence[int]],
    spelling: Spelling,
    place: Placer,
    *,
    ordered: bool,
    soft: bool,
) -> Start:
    """Lays out the request with its `terms` in the given order."""
    start = _prefix_and_draft(request, spelling)
    if not terms:
        return start
    free_marks = list(start.marks)
    spans: list[range | None] = []
    for term in terms:
        taken = [span for span in spans if span]
        after = taken[-1].stop if taken and ordered else 1
        if ordered and None in spans:  # An earlier term can only go after the prefix.
            after = max(after, len(request.prefix) + 1)
        spans.append(_find(start.tokens, term, spelling, after, taken))
    for span in filter(None, spans):
        start.lock(span, as_term=True)

    in_order = ordered or not request.draft
    for index, term in enumerate(terms):
        if spans[index]:
            continue
        first = max((s.stop for s in spans[:index] if s and in_order), default=1)
        last = min((s.start for s in spans[index:] if s and ordered), default=len(start.tokens) - 1)
        gaps = [gap for gap in range(first, last + 1) if _takes_term(start, gap, spelling)]
        if not gaps:
            raise TermsDoNotFit
        at = place(start.tokens, term, gaps) if request.draft and len(gaps) > 1 else gaps[-1]
        start.tokens[at:at] = term
        start.marks[at:at] = free_marks[at:at] = [0] * len(term)
        size = len(term)
        spans = [range(s.start + size, s.stop + size) if s and s.start >= at else s for s in spans]
        spans[index] = span = range(at, at + size)
        start.lock(span, as_term=True)
    if soft:
        start.marks = free_marks
    if not request.draft and not request.prefix:
        for span in filter(None, spans):
            start.marks[span.start] |= UNPLACED
    return start


def term_orders(terms: Sequence[Sequence[int]], limit: int) -> list[tuple[Sequence[int], ...]]:
    """Up to `limit` distinct orders: the given one, then those that the fewest swaps reach."""
    if limit == 1:
        return [tuple(terms)]
    orders: list[tuple[Sequence[int], ...]] = [tuple(map(tuple, terms))]
    for order in orders:
        for i in range(len(order) - 1):
            swapped = (*order[:i], order[i + 1], order[i], *order[i + 2 :])
            if len(orders) < limit and swapped not in orders:
                orders.append(swapped)
    return orders


def _prefix_and_draft(request: Request, spelling: Spelling) -> Start:
    if not request.prefix and not request.draft:
        return Start()
    whole = EOS in request.prefix
    prefix = [token for token in request.prefix if token != EOS]
    pairs = zip(prefix, request.draft, strict=False)
    shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
    draft = [] if whole else request.draft[shared:]
    start = Start(
        [BOS, *prefix, *draft, EOS],
        [0, *[LOCKED | JOINED] * len(prefix), *[DRAFTED] * len(draft), JOINED if whole else 0],
    )
    # The model can neither judge a word that it cannot spell, nor write it again.
    for word in spelling.words(start.tokens):
        if any(start.tokens[i] == UNK or spelling.is_foreign[start.tokens[i]] for i in word):
            start.lock(word, as_term=True)
    return start


def _takes_term(start: Start, position: int, spelling: Spelling) -> bool:
    left, right = start.tokens[position - 1], start.tokens[position]
    splits_word = spelling.unfinished[left] or spelling.sticks_left[right]
    return not (start.marks[position] & JOINED or splits_word)


def _find(
    tokens: list[int], term: Sequence[int], spelling: Spelling, after: int, taken: list[range]
) -> range | None:
    """The first free place where the term stands whole. It compares text, not tokens: after a
    bracket, the same word is cut into other pieces."""
    if len(tokens) == 2:
        return None
    for span in _occurrences(tokens, term, spelling):
        overlaps = any(span.start < other.stop and other.start < span.stop for other in taken)
        if span.start >= after and not overlaps:
            return span
    return None


def _occurrences(tokens: list[int], term: Sequence[int], spelling: Spelling) -> Iterator[range]:
    wanted = "".join(spelling.surfaces[token] for token in term).strip()
    surfaces = ["", *(spelling.surfaces[token] for token in tokens[1:-1])]
    owners = [position for position, surface in enumerate(surfaces) for _ in surface]
    text = "".join(surfaces)
    at = text.find(wanted) if wanted else -1
    while at >= 0:
        end = at + len(wanted)
        first, stop = owners[at], owners[end - 1] + 1
        while not spelling.breaks_word(tokens[first - 1], tokens[first]):
            first -= 1  # An opening bracket stays too, or the term would touch the word before.
        lead = text[owners.index(first) : at]
        tail = text[end : owners.index(stop - 1) + len(surfaces[stop - 1])]
        inside_word = any(character.isalnum() for character in lead + tail)
        if not (inside_word or spelling.sticks_left[tokens[stop]]):
            yield range(first, stop)
        at = text.find(wanted, at + 1)
