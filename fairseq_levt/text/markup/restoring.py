"""Restores a source's protected spans in an output, and checks the result.

Each span must appear once, unchanged and in a valid order. Terms are not touched.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import regex

from fairseq_levt.errors import SentenceError
from fairseq_levt.text.casing import Case, in_case
from fairseq_levt.text.diffs import Diff
from fairseq_levt.text.markup.drafts import MaskedDraft
from fairseq_levt.text.markup.masking import MaskedSource, close_gap
from fairseq_levt.text.markup.nesting import in_valid_order
from fairseq_levt.text.markup.placing import Aligner, Slot, diagonal, find_places
from fairseq_levt.text.markup.spans import (
    ANY_MASK,
    KIND_OF,
    NUMBER,
    OWN_PATTERN,
    STRAY_MASK,
    ProtectedRange,
    gaps_between,
)
from fairseq_levt.text.words import word_edges

# Next to a span of each kind, these characters would start another span or break the format.
_SYNTAX = {"code": "`", "tags": "<>&", "fields": "%{}"}
_KINDS_WITH_SYNTAX = (*_SYNTAX, "urls")
_MASKS = regex.compile(f"{ANY_MASK.pattern}+")
_NUMBER = regex.compile(NUMBER)
_BEFORE_A_NUMBER = regex.compile(r"(?r)(?:\d[.,]?|[\p{Latin}\p{Greek}\p{Cyrillic}])\Z")
_AFTER_A_NUMBER = regex.compile(r"[.,]?(?=\d)")
_ROUNDS = 5  # Removing a false span can make another out of its neighbours.
_NO_DRAFT = MaskedDraft("")


class Restored(NamedTuple):
    text: str
    places: dict[int, range]  # of the source's spans, by their indices


@dataclass
class _Fixed:
    """A span or a term in the output, with the free text that follows it."""

    number: int | None  # the span's index, or None for a term
    text: str
    after: str = ""
    is_the_models: bool = False  # the model chose its place and the spaces around it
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
    is_plain = not (masked.spans or masked.named or ANY_MASK.search(output))
    if is_plain and case is Case.ORDINARY and not any(each in output for each in junk):
        return Restored(output, {})
    draft = draft or _NO_DRAFT
    gaps = gaps_between(masked.spans, len(masked.source))
    users_text = "\0".join([*(masked.source[start:end] for start, end in gaps), draft.text])
    parts = _parts(masked, output, draft, terms, align, users_text)
    junk = [each for each in junk if each not in users_text]
    unwanted = regex.compile("|".join([_MASKS.pattern, *map(regex.escape, junk)]))
    for part in parts:
        part.after = _without(unwanted, part.after)
    _put_in_valid_order(masked, parts)
    for attempt in range(_ROUNDS):
        _space_as_in_source(masked, parts)
        _keep_terms_whole(parts)
        hidden, false = _faults(masked, parts, users_text)
        if not (hidden or false or _remove_stray_syntax(masked, parts, users_text)):
            break
        _mend(parts, hidden, false if attempt or not hidden else [])
    if not output[:1].isspace():
        parts[0].after = parts[0].after.lstrip(" ")
    if not output[-1:].isspace():
        parts[-1].after = parts[-1].after.rstrip(" ")
    for part in parts:
        part.after = in_case(part.after, case, masked.languages[1])
    return _checked(masked, parts, draft, users_text)


def _parts(
    masked: MaskedSource,
    output: str,
    draft: MaskedDraft,
    terms: Sequence[range],
    align: Aligner,
    users_text: str,
) -> list[_Fixed]:
    """Split an output at its terms and at a slot for each span. The first part has only text."""
    found = masked.find_stand_ins(output, terms)
    written = {k: output[place.start : place.stop] for k, place in found.items()}
    spelled = {k: text for k, text in written.items() if text in masked.spellings[k]}
    spelled = {k: text for k, text in spelled.items() if text != masked.spans[k].text}
    spelled = {**spelled, **draft.spellings}
    slots = _carried(masked, draft, output, [*found.values(), *terms])
    missing = set(range(len(masked.spans))) - found.keys() - slots.keys() - draft.optional

    # A number that the user never wrote is the model's attempt at one that is missing.
    lost = sorted(k for k in missing if masked.spans[k].subtype == "number")
    strays = _stray_numbers(masked, output, [*found.values(), *terms], users_text, bool(lost))
    found |= dict(zip(lost, strays, strict=False))
    dropped = strays[len(lost) :]
    owned = [*terms, *dropped]
    slots |= find_places(masked, output, missing - found.keys(), found, owned, align)

    listed: list[tuple[Slot, _Fixed | None]] = [(Slot(place), None) for place in dropped]
    for number, slot in [*slots.items(), *((k, Slot(place)) for k, place in found.items())]:
        text = spelled.get(number, masked.spellings[number][0])
        listed.append((slot, _Fixed(number, text, is_the_models=number in found)))
    edges = word_edges(output) if terms else set()
    for place in terms:
        is_whole = {place.start, place.stop} <= edges
        term = _Fixed(None, output[place.start : place.stop], is_whole_term=is_whole)
        listed.append((Slot(place), term))
    rank = {number: at for at, number in enumerate(draft.hidden)}

    def position(entry: tuple[Slot, _Fixed | None]) -> tuple[int, int, int, int]:
        (place, _, _), part = entry
        number = part.number or 0 if part else 0
        is_trailing = number in masked.margins[1] and number not in rank
        side = is_trailing - (number in masked.margins[0] and number not in rank)
        return place.start, len(place), side, rank.get(number, number)

    parts, done = [_Fixed(None, "")], 0
    for slot, part in sorted(listed, key=position):
        parts[-1].after += output[done : slot.place.start] + slot.before
        if part:
            part.after = slot.after
            parts.append(part)
        else:
            parts[-1].after += STRAY_MASK  # It is removed as a false mask is.
        done = max(done, slot.place.stop)
    parts[-1].after += output[done:]
    return parts


def _carried(
    masked: MaskedSource, draft: MaskedDraft, output: str, owned: Sequence[range]
) -> dict[int, Slot]:
    """Move the draft's hidden spans to the same words of the output."""
    if not draft.hidden:
        return {}
    diff, slots, done = Diff(draft.text, output), {}, 0
    inside = {at: place for place in owned for at in place[1:]}
    for number, old in draft.hidden.items():
        follows_space = not draft.text[max(old.start - 1, 0) : old.start].strip()
        subtype = masked.spans[number].subtype
        with_next = subtype == "opening" or (follows_space and subtype != "closing")
        at = diff.moved(old.start, goes_with_next=with_next)
        if at in inside:
            at = inside[at].start if with_next else inside[at].stop
        at = max(at, done)
        done = at + (bool(old) and output[at : at + 1] == " ")
        slots[number] = Slot(range(at, done))
    return slots


def _stray_numbers(
    masked: MaskedSource, output: str, owned: Sequence[range], users_text: str, any_is_lost: bool
) -> list[range]:
    """Find the numbers that the model invented or repeated.

    While all the source's numbers are there, another may be right, as `2` is for `two`.
    """
    own = {
        form
        for span, forms in zip(masked.spans, masked.spellings, strict=True)
        for form in forms
        if span.subtype == "number"
    }
    is_strict = any_is_lost or masked.is_strict("number")
    if not (own or is_strict):
        return []
    free = list(output)
    for place in owned:
        free[place.start : place.stop] = "\0" * len(place)
    allowed = set(_NUMBER.findall(users_text))
    return [
        range(*number.span())
        for number in _NUMBER.finditer("".join(free))
        if number[0] not in allowed and (is_strict or number[0] in own)
    ]


def _put_in_valid_order(masked: MaskedSource, parts: list[_Fixed]) -> None:
    spans = [part for part in parts if part.number is not None]
    texts = {part.number: part.text for part in spans if part.number is not None}
    for part, number in zip(spans, in_valid_order(masked.spans, list(texts)), strict=True):
        part.number, part.text = number, texts[number]


def _space_as_in_source(masked: MaskedSource, parts: list[_Fixed]) -> None:
    """Remove spaces on the inner side of a tag, and part a number from what would change it."""
    source = masked.source
    for previous, part in itertools.pairwise(parts):
        if part.number is None:
            continue
        span, before = masked.spans[part.number], previous.after
        if span.subtype == "number":
            is_joined = _BEFORE_A_NUMBER.search(previous.text[-2:] + before[-2:])
            if is_joined and not _BEFORE_A_NUMBER.search(
                source[max(span.start - 2, 0) : span.start]
            ):
                previous.after += " "
            joint = _AFTER_A_NUMBER.match(part.after)
            if joint and not _AFTER_A_NUMBER.match(source, span.end):
                part.after = f"{joint[0]} {part.after[joint.end() :]}"
        elif not part.is_the_models:
            continue
        elif span.subtype == "opening" and not source[span.end : span.end + 1].isspace():
            if before.endswith(" ") or not before:
                part.after = part.after.lstrip(" ")
        elif span.subtype == "closing" and not source[span.start - 1 : span.start].isspace():
            previous.after = before if part.after[:1].isalnum() else before.rstrip(" ")


def _keep_terms_whole(parts: list[_Fixed]) -> None:
    """Put a space between a term and a word that a removal has joined to it."""
    if not any(part.is_whole_term for part in parts):
        return
    text, places = _joined(parts)
    edges = word_edges(text)
    for previous, part, place in zip(parts, parts[1:], places[1:], strict=False):
        if part.is_whole_term and place.start not in edges and not previous.after.endswith(" "):
            previous.after += " "
        if part.is_whole_term and place.stop not in edges:
            part.after = f" {part.after}"


def _joined(parts: Sequence[_Fixed]) -> tuple[str, list[range]]:
    places, length = [], 0
    for part in parts:
        places.append(range(length, length + len(part.text)))
        length += len(part.text) + len(part.after)
    return "".join(part.text + part.after for part in parts), places


def _faults(
    masked: MaskedSource, parts: Sequence[_Fixed], users_text: str
) -> tuple[list[int], list[range]]:
    """Read the spans of the joined parts, as a program that uses the translation would.

    Returns:
        The parts that their neighbours make unreadable, and the characters of false spans.
    """
    text, places = _joined(parts)
    expected, settled, owned = {}, [], set[int]()
    for at, (part, place) in enumerate(zip(parts, places, strict=True)):
        span = None if part.number is None else masked.spans[part.number]
        if span and not span.is_given and KIND_OF[span.subtype] in _KINDS_WITH_SYNTAX:
            expected[place] = at
        elif span and (span.is_given or span.subtype == OWN_PATTERN):
            settled.append(ProtectedRange(place.start, place.stop))
        else:
            owned.update(place)
    false = []
    for span in masked.protection.spans(text, settled):
        place = range(span.start, span.end)
        is_expected = expected.pop(place, None) is not None
        if span.is_given or is_expected or span.subtype == "number":
            continue
        is_the_users = span.text in users_text or owned.issuperset(place)
        if masked.is_strict(span.subtype) and not is_the_users:
            false.append(place)
    return list(expected.values()), false


def _remove_stray_syntax(masked: MaskedSource, parts: list[_Fixed], users_text: str) -> bool:
    """Remove signs such as a lone `%` from a text with fields. Return whether there were any."""
    kinds = {KIND_OF[span.subtype] for span in masked.spans if not span.is_given}
    signs = {ord(c): None for kind in kinds for c in _SYNTAX.get(kind, "") if c not in users_text}
    old = [part.after for part in parts]
    for part in parts:
        part.after = part.after.translate(signs)
    return old != [part.after for part in parts]


def _mend(parts: list[_Fixed], hidden: Sequence[int], false: Sequence[range]) -> None:
    """Remove the free characters of the `false` spans, and put spaces around the `hidden` parts."""
    doomed = {at for place in false for at in place}
    for part, place in zip(parts, _joined(parts)[1], strict=True):
        marked = (STRAY_MASK if at in doomed else c for at, c in enumerate(part.after, place.stop))
        part.after = _without(_MASKS, "".join(marked))
    for at in hidden:
        previous, part = parts[at - 1], parts[at]
        if (previous.text or previous.after) and not previous.after[-1:].isspace():
            previous.after += " "
        if (part.after or at + 1 < len(parts)) and not part.after[:1].isspace():
            part.after = f" {part.after}"


def _without(unwanted: regex.Pattern[str], text: str) -> str:
    """Remove the matches of a pattern from the text between two parts."""
    return functools.reduce(close_gap, unwanted.split(f"\0{text}\0"))[1:-1]


def _checked(
    masked: MaskedSource, parts: Sequence[_Fixed], draft: MaskedDraft, users_text: str
) -> Restored:
    """Join the parts, or refuse them if they break any rule for spans."""
    text, places = _joined(parts)
    found = {p.number: at for p, at in zip(parts, places, strict=True) if p.number is not None}
    for number, span in enumerate(masked.spans):
        place = found.get(number)
        is_right = place and text[place.start : place.stop] in masked.spellings[number]
        if not is_right and (place or number not in draft.optional):
            raise SentenceError(0, f"its translation would lose {span.text[:40]!r}")
    is_in_order = in_valid_order(masked.spans, list(found)) == list(found)
    if not is_in_order or any(_faults(masked, parts, users_text)):
        raise SentenceError(0, "its translation would damage a tag, a field, a URL or some code")
    return Restored(text, found)
