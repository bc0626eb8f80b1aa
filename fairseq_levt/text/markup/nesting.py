"""The order in which protected spans may stand: tags must nest, and some fields keep their turn."""

import collections
import re
from collections.abc import Sequence

from fairseq_levt.text.markup.spans import TAGS, Span

_TAG_NAME = re.compile(r"[\w:.-]+")


def tag_pairs(spans: Sequence[Span]) -> dict[int, int]:
    """Map the index of each opening tag to that of its closing tag, where it has one."""
    pairs, stack, open_names = {}, list[tuple[str, int]](), collections.Counter[str]()
    for number, span in enumerate(spans):
        if span.subtype not in TAGS:
            continue
        found = None if span.is_given else _TAG_NAME.search(span.text)
        name = found[0].lower() if found else ""
        if span.subtype == "opening":
            stack.append((name, number))
            open_names[name] += 1
        while span.subtype == "closing" and open_names[name]:
            other, opening = stack.pop()
            open_names[other] -= 1
            if other == name:
                pairs[opening] = number
                break
    return pairs


def margins(source: str, spans: Sequence[Span]) -> tuple[range, range]:
    """Return the indices of the tags and symbols that stand before and after all of a sentence.

    A tag whose partner is inside the sentence belongs to some of its words, and does not count.
    """
    first, done = 0, 0
    while first < len(spans) and _is_marginal(spans[first], source[done : spans[first].start]):
        first, done = first + 1, spans[first].end
    last, done = len(spans), len(source)
    while last > first and _is_marginal(spans[last - 1], source[spans[last - 1].end : done]):
        last, done = last - 1, spans[last - 1].start
    # From the inside out, so that a pair that is left out also leaves out those that it cuts.
    for opening, closing in tag_pairs(spans).items():
        if opening < first <= closing < last:
            first = opening
        elif first <= opening < last <= closing:
            last = closing + 1
    return range(first), range(last, len(spans))


def in_valid_order(spans: Sequence[Span], order: Sequence[int]) -> list[int]:
    """Put unnumbered fields in the source's order, and tags too if they are badly nested.

    `order` holds indices of `spans`. Only spans of the same group change places.
    """
    groups: list[tuple[str, ...]] = [("unnumbered",), ("separator",)]
    pairs = tag_pairs(spans)
    if _parents(spans, pairs, order) != _parents(spans, pairs, sorted(order)):
        groups.append(TAGS)
    for group in groups:
        members = iter(sorted(number for number in order if spans[number].subtype in group))
        order = [next(members) if spans[number].subtype in group else number for number in order]
    return list(order)


def _is_marginal(span: Span, outside: str) -> bool:
    return span.subtype in (*TAGS, "symbol") and not outside.strip()


def _parents(
    spans: Sequence[Span], pairs: dict[int, int], order: Sequence[int]
) -> dict[int, tuple[int, int]] | None:
    """Return for each tag the pair around it and the last unpaired tag before it.

    An unpaired tag may have its partner in another sentence, so no other tag may pass it. The
    result is None if two pairs cross.
    """
    closings, stack, unpaired, found = set(pairs.values()), [-1], -1, {}
    for number in (number for number in order if spans[number].subtype in TAGS):
        if number in closings and pairs.get(stack.pop()) != number:
            return None
        found[number] = stack[-1], unpaired
        if number in pairs:
            stack.append(number)
        elif number not in closings:
            unpaired = number
    return found
