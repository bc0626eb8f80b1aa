"""Restores a source's protected spans in an output, and checks the result.

Each span must appear once, with its value and in a valid order, and none may be invented.
Terms are not touched.
"""

import collections
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import regex

from fairseq_levt.errors import SentenceError
from fairseq_levt.text.casing import Case, in_case
from fairseq_levt.text.markup.drafts import MaskedDraft
from fairseq_levt.text.markup.masking import MaskedSource, close_gap
from fairseq_levt.text.markup.nesting import in_valid_order
from fairseq_levt.text.markup.numbers import blanked, find_numbers, number_words, values_of
from fairseq_levt.text.markup.placing import Aligner, Slot, diagonal, find_places
from fairseq_levt.text.markup.spans import (
    ANY_MASK,
    KIND_OF,
    STRAY_MASK,
    TAGS,
    ProtectedRange,
    Protection,
    gaps_between,
)
from fairseq_levt.text.words import word_edges

# Beside a span of each kind, these characters would start another span or break the format.
_SYNTAX = {"code": "`", "tags": "<>&", "fields": "%{}", "urls": ""}
_SIGNS = "`<>{}@#\\|~^*_=+"  # No word is translated as one of these.
_MASKS = regex.compile(f"{ANY_MASK.pattern}+")
_MAY_BE_FALSE = regex.compile(rf"[\d/{regex.escape(_SIGNS)}]|{ANY_MASK.pattern}")
# Each matches what may not touch a span, unless the user wrote it so.
_LETTER = r"\p{Latin}\p{Greek}\p{Cyrillic}"
_BEFORE = regex.compile(rf"""(?r)[{_LETTER}\d!#-&*-/:-@\\_|~\u2212]\Z""")
_AFTER = regex.compile(rf"""([.,;:!?]*)[{_LETTER}\d#$%&*+\-/=@\\_|~{{`]""")
_COMPOUND = regex.compile(r"(?<=\w-)")
_NO_DRAFT = MaskedDraft("")


class Restored(NamedTuple):
    text: str
    places: dict[int, range]  # of the source's spans, by their indices


@dataclass
class _Fixed:
    """A span or a term in the output, with the free text that follows it."""

    number: int | None  # the span's index, or None for a term and for a draft's own symbol
    text: str
    after: str = ""
    written: str = ""  # what the model wrote for it, if the model chose its place
    is_whole_term: bool = False  # a term that the model did not join to another word


def restore(
    masked: MaskedSource,
    output: str,
    draft: MaskedDraft | None = None,
    *,
    terms: Sequence[range] = (),
    align: Aligner = diagonal,
    case: Case = Case.ORDINARY,
    junk: Sequence[str] = (),
) -> Restored:
    """Replace the stand-ins of an output by their spans, add missing spans, and drop false ones.

    Args:
        masked: the source.
        output: the model's text, with stand-ins.
        draft: what the model edited, which tells where hidden spans go.
        terms: the characters of the output that terms own.
        align: aligns the source's words with the output's, to place missing spans.
        case: that of the result.
        junk: strings to remove, unless the user wrote them.

    Raises:
        SentenceError: if the result would still be wrong.
    """
    draft = draft or _NO_DRAFT
    is_plain = not (masked.spans or draft.hidden or masked.named or _MAY_BE_FALSE.search(output))
    if is_plain and case is Case.ORDINARY and not any(each in output for each in junk):
        return Restored(output, {})
    gaps = gaps_between(masked.spans, len(masked.source))
    drafted = blanked(draft.text, masked.find_stand_ins(draft.text).values())
    users_text = "\0".join([*(masked.source[start:end] for start, end in gaps), drafted])
    found = masked.find_stand_ins(output, terms)
    missing = set(range(len(masked.spans))) - found.keys() - draft.optional - draft.hidden.keys()
    # A number that the user never wrote is the model's attempt at one that is missing.
    lost = sorted(k for k in missing if masked.spans[k].subtype == "number")
    strays = _stray_numbers(masked, output, [*found.values(), *terms], users_text, bool(lost))
    found |= dict(zip(lost, strays, strict=False))
    free = blanked(output, [*found.values(), *terms])
    false = _false(masked, free, strays[len(lost) :], users_text, junk)
    slots = find_places(masked, output, draft, missing - found.keys(), found, terms, align)
    slots |= {number: Slot(place) for number, place in found.items()}
    parts = _parts(masked, blanked(output, false, STRAY_MASK), draft, slots, terms)
    _put_in_valid_order(masked, parts)
    _set_apart(masked, parts, f"{masked.text}\0{draft.text}")
    if not output[:1].isspace():
        parts[0].after = parts[0].after.lstrip(" ")
    if not output[-1:].isspace():
        parts[-1].after = parts[-1].after.rstrip(" ")
    for part in parts:
        part.after = in_case(part.after, case, masked.languages[1])
    return _checked(masked, parts, users_text)


def _stray_numbers(
    masked: MaskedSource, output: str, owned: Sequence[range], users_text: str, any_is_lost: bool
) -> list[range]:
    """Find the numbers that the model invented or repeated. It may write `2` for `two`."""
    wanted = dict(enumerate(values_of(users_text) * 2))
    others = find_numbers(output, wanted, owned)[1]
    if others and not (any_is_lost or masked.is_strict("number")):
        in_words = number_words(masked.languages[0], 0)
        if not masked.has_literals or in_words.search(users_text):
            own = {value for span in masked.spans for value in values_of(span.text)}
            return [p for p in others if values_of(output[p.start : p.stop])[0] in own]
    return others


def _false(
    masked: MaskedSource, free: str, numbers: Sequence[range], users_text: str, junk: Sequence[str]
) -> list[range]:
    """Return the characters of an output's `free` text that the model had no right to write."""
    kinds = {KIND_OF[span.subtype] for span in masked.spans if not span.is_given}
    signs = [sign for kind in kinds for sign in _SYNTAX.get(kind, "")]
    signs += filter(None, map(masked.unit, range(len(masked.spans))))
    signs += _SIGNS if masked.has_literals else ""
    patterns = [regex.escape(each) for each in {*junk, *signs} if each not in users_text]
    false = [range(*each.span()) for p in patterns for each in regex.finditer(p, free)]
    # A number takes its ending with it, as in `2e` and `5 %`.
    endings = (regex.match(r"(?:\p{Ll}{1,3}\b|\s?%)?", free, pos=place.stop) for place in numbers)
    false += [range(p.start, e.end()) for p, e in zip(numbers, endings, strict=True) if e]
    return false + [
        range(span.start, span.end)
        for span in _syntax(masked).spans(free)
        if masked.is_strict(span.subtype) and span.text not in users_text
    ]


def _syntax(masked: MaskedSource) -> Protection:
    """Return the protection of only those spans that a program would read."""
    kinds = tuple(kind for kind in masked.protection.kinds if kind in _SYNTAX)
    return replace(masked.protection, kinds=kinds, patterns=())


def _parts(
    masked: MaskedSource,
    output: str,
    draft: MaskedDraft,
    slots: dict[int, Slot],
    terms: Sequence[range],
) -> list[_Fixed]:
    """Split an output at its terms and at the slots of its spans. The first part has only text."""
    edges, listed = word_edges(output) if terms else set(), []
    # Spans at one place keep the draft's order. Otherwise the margins are on the outside.
    rank = {k: (side, k) for side, own in zip((-1, 1), masked.margins, strict=True) for k in own}
    rank |= {k: (0, at) for at, k in enumerate(draft.hidden)}
    for place in terms:
        is_whole = {place.start, place.stop} <= edges
        term = _Fixed(None, output[place.start : place.stop], is_whole_term=is_whole)
        listed.append(((place.start, len(place), (0, 0)), Slot(place), term))
    for number, slot in slots.items():
        text = draft.spellings.get(number) or masked.spellings[number][0]
        written, is_own = output[slot.place.start : slot.place.stop], number >= len(masked.spans)
        # A draft's `25` is right for `25 m²` only while its `mètres carrés` follows.
        is_edited = written and output[slot.place.start : slot.place.stop + 16] not in draft.text
        if is_edited and text.isdecimal() and masked.spans[number].subtype == "literal":
            text = masked.spellings[number][0]
        part = _Fixed(None if is_own else number, text, written=written)
        order = slot.place.start, len(slot.place), rank.get(number, (0, number))
        listed.append((order, slot, part))
    parts, done = [_Fixed(None, "")], 0
    for _, slot, part in sorted(listed, key=lambda entry: entry[0]):
        parts[-1].after += output[done : slot.place.start] + slot.before
        part.after, done = slot.after, max(done, slot.place.stop)
        parts.append(part)
    parts[-1].after += output[done:]
    for part in parts:
        part.after = functools.reduce(close_gap, _MASKS.split(f"\0{part.after}\0"))[1:-1]
    return parts


def _put_in_valid_order(masked: MaskedSource, parts: list[_Fixed]) -> None:
    spans = [part for part in parts if part.number is not None]
    texts = {part.number: part.text for part in spans if part.number is not None}
    for part, number in zip(spans, in_valid_order(masked.spans, list(texts)), strict=True):
        part.number, part.text = number, texts[number]


def _set_apart(masked: MaskedSource, parts: list[_Fixed], shown: str) -> None:
    """Put a space between a span or a term and what would change it, and none inside a tag.

    `shown` is what the model read, with stand-ins. What touched a span there may touch it again.
    """
    text, places = _joined(parts)
    edges = word_edges(text) if any(part.is_whole_term for part in parts) else set()
    for previous, part, place in zip(parts, parts[1:], places[1:], strict=False):
        span = None if part.number is None else masked.spans[part.number]
        if part.is_whole_term:
            previous.after += " " * (place.start not in edges and not previous.after.endswith(" "))
            part.after = " " * (place.stop not in edges) + part.after
        elif span and span.subtype in TAGS and part.written:
            is_open = span.subtype == "opening"
            inner = masked.source[span.end :] if is_open else masked.source[span.start - 1 :]
            if is_open and not inner[:1].isspace() and previous.after[-1:] in " ":
                part.after = part.after.lstrip(" ")
            elif not (is_open or inner[:1].isspace() or part.after[:1].isalnum()):
                previous.after = previous.after.rstrip(" ")
        elif span and span.subtype not in (*TAGS, "symbol", "break", "separator", "lone"):
            own = ((span.text, masked.source), (part.written or "\0\0", shown))
            # A number or a field may be part of a compound, and a number may have an ending.
            may_join = span.subtype not in ("url", "literal")
            ending = r"-\w|\p{L}" if span.subtype == "number" else r"-\w"
            left, right = _BEFORE.match(text, endpos=place.start), _AFTER.match(text, place.stop)
            if left and previous.after and not any(left[0] + form in old for form, old in own):
                previous.after += " " * (not (may_join and _COMPOUND.match(text, place.start)))
            if right and not any(form + right[0] in old for form, old in own):
                at, is_compound = len(right[1]), may_join and regex.match(ending, part.after)
                part.after = part.after[:at] + " " * (not is_compound) + part.after[at:]


def _joined(parts: Sequence[_Fixed]) -> tuple[str, list[range]]:
    starts = itertools.accumulate((len(part.text + part.after) for part in parts), initial=0)
    places = [range(at, at + len(part.text)) for at, part in zip(starts, parts, strict=False)]
    return "".join(part.text + part.after for part in parts), places


def _checked(masked: MaskedSource, parts: Sequence[_Fixed], users_text: str) -> Restored:
    """Join the parts, and read their spans as a program would. Refuse them if any is damaged."""
    text, places = _joined(parts)
    found = {p.number: at for p, at in zip(parts, places, strict=True) if p.number is not None}
    given = [ProtectedRange(p.start, p.stop) for k, p in found.items() if masked.spans[k].is_given]
    read = [span for span in _syntax(masked).spans(text, given) if not span.is_given]
    counts = collections.Counter(span.text for span in read)
    for span in (masked.spans[k] for k in found if not masked.spans[k].is_given):
        counts.subtract(inner.text for inner in _syntax(masked).spans(span.text))
    allowed = "\0".join([users_text, *(part.text for part in parts if part.number is None)])
    is_false = any(
        counts[span.text] > 0 and masked.is_strict(span.subtype) and span.text not in allowed
        for span in read
    )
    is_in_order = in_valid_order(masked.spans, list(found)) == list(found)
    if is_false or -counts or not is_in_order:
        raise SentenceError(0, "its translation would damage a tag, a field, a URL or some code")
    return Restored(text, found)
