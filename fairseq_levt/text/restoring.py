"""Restores a source's protected spans in an output: each once, unchanged, in a valid order."""

import collections
import re
from collections.abc import Iterator, Sequence

from fairseq_levt.text.masking import MaskedSource, close_gap, split
from fairseq_levt.text.spans import ANY_MASK, KIND_OF, OWN_PATTERN, Span
from fairseq_levt.text.words import is_unspaced, word_edges

# Next to a span of each kind, these characters would start another span or break the format.
_SYNTAX = {"code": "`", "tags": "<>&", "fields": "%{}"}
_TAG_NAME = re.compile(r"[\w:.-]+")
_ROUNDS = 5


def restore(source: MaskedSource, output: str) -> str:
    """Replace the stand-ins in `output` by their spans, adding missing and dropping extra ones."""
    if not (source.protection or source.spans):
        return output
    between, order = _parse(source, output)
    for number in sorted(set(range(len(source.spans))) - set(order)):
        _insert(source, between, order, number)
    order = _in_valid_order(source.spans, order)
    spans = [source.spans[number] for number in order]
    plain = "".join(part for part in split(source.source, source.spans) if isinstance(part, str))
    syntax = {c for span in spans for c in _SYNTAX.get(KIND_OF[span.subtype], "") if c not in plain}
    between = [text.translate(dict.fromkeys(map(ord, syntax))) for text in between]
    _space_as_in(source.source, spans, between)
    return _without_inventions(source, spans, between)


def find_stand_ins(source: MaskedSource, text: str) -> dict[int, range]:
    """Return the character range of each stand-in that `text` contains, by span index."""
    waiting = collections.defaultdict(list)
    for number, stand_in in reversed(list(enumerate(source.stand_ins))):
        waiting[stand_in].append(number)
    if not waiting:
        return {}
    found, edges = {}, word_edges(text)
    for match in re.finditer("|".join(map(re.escape, sorted(waiting, key=len)[::-1])), text):
        is_part_of_word = match[0][0].isalnum() and not edges.issuperset(match.span())
        if waiting[match[0]] and not is_part_of_word:
            found[waiting[match[0]].pop()] = range(*match.span())
    return found


def _parse(source: MaskedSource, output: str) -> tuple[list[str], list[int]]:
    """Split an output at its stand-ins. Return the texts between them, and the span indices."""
    found = find_stand_ins(source, output)
    ends = [0, *(at for span in found.values() for at in (span.start, span.stop)), len(output)]
    between = []
    for start, stop in zip(ends[::2], ends[1::2], strict=True):
        text, *others = ANY_MASK.split(f"\0{output[start:stop]}\0")
        for after in others:
            text = close_gap(text, after)
        between.append(text[1:-1])
    between[0] = between[0] if output[:1].isspace() else between[0].lstrip(" ")
    between[-1] = between[-1] if output[-1:].isspace() else between[-1].rstrip(" ")
    return between, list(found)


def _insert(source: MaskedSource, between: list[str], order: list[int], number: int) -> None:
    """Insert a missing span after the previous one, at its relative position in the source."""
    slot = order.index(number - 1) + 1 if number else 0
    start = source.spans[number - 1].end if number else 0
    end = min((source.spans[k].start for k in order if k > number), default=len(source.source))
    span, text = source.spans[number], between[slot]
    share = (span.start - start) / max(1, end - start - len(span.text))
    gaps = [at for at, c in enumerate(text) if c == " " or is_unspaced(c)]
    at = min(
        [0, *gaps, len(text.rstrip(".!?:")), len(text)], key=lambda g: abs(g - share * len(text))
    )
    before, after = text[:at], text[at:]
    if (before or slot) and not is_unspaced(before[-1:]) and not before.endswith(" "):
        before += " "
    if after[:1].isalnum() and not is_unspaced(after):
        after = " " + after
    between[slot : slot + 1] = [before, after]
    order.insert(slot, number)


def _in_valid_order(spans: Sequence[Span], order: list[int]) -> list[int]:
    """Put unnumbered format fields in the source's order, and also tags if badly nested."""
    subtypes: list[tuple[str, ...]] = [("unnumbered",)]
    if not _is_well_nested(spans, order):
        subtypes.append(("opening", "closing"))
    for group in subtypes:
        members = iter(sorted(number for number in order if spans[number].subtype in group))
        order = [next(members) if spans[number].subtype in group else number for number in order]
    return order


def _is_well_nested(spans: Sequence[Span], order: list[int]) -> bool:
    """Whether paired tags nest as in the source, and unpaired tags keep their order."""
    partners = dict(_pairs(spans))

    def parents(numbers: Sequence[int]) -> dict[int, int | None] | None:
        stack: list[int] = []
        found: dict[int, int | None] = {}
        for number in (n for n in numbers if spans[n].subtype in ("opening", "closing")):
            if number in partners and (not stack or stack.pop() != partners[number]):
                return None
            found[number] = stack[-1] if stack else None
            if number in partners.values():
                stack.append(number)
        return found

    paired = {*partners, *partners.values()}
    single = [n for n in order if spans[n].subtype in ("opening", "closing") and n not in paired]
    return single == sorted(single) and parents(order) == parents(range(len(spans)))


def _pairs(spans: Sequence[Span]) -> Iterator[tuple[int, int]]:
    """Yield the index of each closing tag with that of its opening tag."""
    stack: list[tuple[list[str], int]] = []
    for number, span in enumerate(spans):
        name = _TAG_NAME.findall(span.text.lower())[:1]
        if span.subtype == "opening":
            stack.append((name, number))
        while span.subtype == "closing" and any(name == other for other, _ in stack):
            other, opening = stack.pop()
            if other == name:
                yield number, opening
                break


def _space_as_in(source: str, spans: Sequence[Span], between: list[str]) -> None:
    """Remove the space on the inner side of a tag, if the source has none there."""
    for slot, span in enumerate(spans):
        before, after = between[slot], between[slot + 1]
        if span.subtype == "opening" and not source[span.end : span.end + 1].isspace():
            if before.endswith(" ") or not before:
                between[slot + 1] = after.lstrip(" ")
        elif span.subtype == "closing" and not source[span.start - 1 : span.start].isspace():
            between[slot] = before if after[:1].isalnum() else before.rstrip(" ")


def _without_inventions(source: MaskedSource, spans: Sequence[Span], between: list[str]) -> str:
    """Join the texts and spans, removing any new text that would be read as a protected span."""
    by_pattern = source.protection.spans(source.source)
    for attempt in range(_ROUNDS):
        text, placed = between[0], []
        for span, after in zip(spans, between[1:], strict=True):
            placed.append((len(text), len(text) + len(span.text)))
            text += span.text + after
        seen = [(span.start, span.end) for span in source.protection.spans(text)]
        # A user's pattern may look at a span's surroundings, which a translation changes.
        hidden = [
            slot
            for slot, place in enumerate(placed)
            if place not in seen
            and spans[slot].subtype != OWN_PATTERN
            and spans[slot] in by_pattern
        ]
        foreign = [range(*place) for place in seen if place not in placed]
        if not hidden and not foreign:
            return text
        if hidden and not attempt:
            _set_apart(between, hidden)
            continue
        starts = [0, *(end for _, end in placed)]
        between = [
            _outside(foreign, start, part) for start, part in zip(starts, between, strict=True)
        ]
        _set_apart(between, hidden)
    return source.source


def _set_apart(between: list[str], slots: list[int]) -> None:
    for slot in slots:
        if (between[slot] or slot) and not between[slot][-1:].isspace():
            between[slot] += " "
        after = between[slot + 1]
        if (after or slot + 2 < len(between)) and not after[:1].isspace():
            between[slot + 1] = f" {after}"


def _outside(spans: Sequence[range], start: int, text: str) -> str:
    """Remove the character ranges `spans` from a `text` that begins at the offset `start`."""
    for span in reversed(spans):
        first, stop = max(span.start - start, 0), span.stop - start
        if stop > 0 and first < len(text):
            text = close_gap(f"\0{text[:first]}", f"{text[stop:]}\0")[1:-1]
    return text
