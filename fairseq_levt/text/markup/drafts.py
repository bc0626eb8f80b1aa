"""Gives the protected spans of a draft, or of a memory's match, the source's stand-ins."""

import collections
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from rapidfuzz.distance import Levenshtein

from fairseq_levt.text.markup.masking import (
    MaskedSource,
    close_gap,
    find_forms,
    outline,
    spellings_of,
    with_stand_ins,
)
from fairseq_levt.text.markup.spans import (
    CARRIED,
    KIND_OF,
    STRAY_MASK,
    ProtectedRange,
    Span,
    gaps_between,
)


@dataclass(frozen=True)
class MaskedDraft:
    """A draft as the model sees it. The keys are indices of the source's spans."""

    text: str
    hidden: Mapping[int, range] = field(default_factory=dict)  # their places, in the draft's order
    spellings: Mapping[int, str] = field(default_factory=dict)  # how the draft wrote a number
    optional: frozenset[int] = frozenset()  # the draft's author may have put these in other words


def source_as_draft(masked: MaskedSource) -> MaskedDraft:
    """Return the draft of a model that edits its source."""
    hidden = {k: place for k, place in enumerate(masked.places) if not masked.stand_ins[k]}
    return MaskedDraft(masked.text, hidden, dict(enumerate(span.text for span in masked.spans)))


def mask_draft(masked: MaskedSource, draft: str) -> MaskedDraft:
    """Mask a user's draft.

    A span that the source lacks is the draft's own, and stays, unless its subtype is strict. Then
    it becomes one of the source's that the draft lacks, or else is removed. No number is removed.
    """
    if not (masked.spans or masked.named.spans(draft)):
        return MaskedDraft(draft)
    spans, paired = _recognised(masked, draft, masked.spans, masked.spellings)
    spelled = {k: spans[own].text for own, k in paired.items()}
    strays = {k for k, span in enumerate(spans) if masked.is_strict(span.subtype)}
    paired = _counterparts(spans, masked.spans, paired, strays)
    removed = {k for k in strays if k not in paired and spans[k].subtype != "number"}
    optional = frozenset(k for k in range(len(masked.spans)) if _may_be_reworded(masked, k))
    return _masked(masked, draft, spans, paired, removed, spelled, optional)


def mask_match(
    masked: MaskedSource,
    source: str,
    target: str,
    in_source: Sequence[ProtectedRange] = (),
    in_target: Sequence[ProtectedRange] = (),
) -> tuple[str, MaskedDraft]:
    """Mask both sides of a fuzzy match with the stand-ins of the new source's spans.

    `in_source` and `in_target` are the match's own markup, where a document's reader has found it.
    """
    texts = [(span.text,) for span in masked.spans]
    old, _ = _recognised(masked, source, masked.spans, texts, in_source)
    successors = _counterparts(old, masked.spans, _in_the_same_place(masked, source, old))
    stand_ins = [
        masked.stand_ins[successors[k]]
        if k in successors
        else STRAY_MASK * masked.trained.covers(span.subtype)
        for k, span in enumerate(old)
    ]
    forms = [spellings_of(span, source, masked.languages) for span in old]
    spans, origins = _recognised(masked, target, old, forms, in_target)
    origins = _counterparts(spans, old, origins)
    paired = {own: successors[k] for own, k in origins.items() if k in successors}
    unchanged = {new for k, new in successors.items() if old[k].text == masked.spans[new].text}
    spelled = {k: spans[own].text for own, k in paired.items() if k in unchanged}
    spelled = {k: text for k, text in spelled.items() if text in masked.spellings[k]}
    # The match's target may have a span that its source lacks but the new source has.
    unused = set(range(len(masked.spans))) - set(successors.values())
    spare = {masked.spans[k].text: k for k in unused}
    for own, span in enumerate(spans):
        if own not in origins and span.text in spare:
            paired[own] = spare.pop(span.text)
    removed = {
        own
        for own, span in enumerate(spans)
        if own not in paired and (own in origins or span.subtype != "number")
    }
    optional = frozenset(
        k
        for k, span in enumerate(masked.spans)
        if span.subtype == "break" or (k in unchanged and _may_be_reworded(masked, k))
    )
    draft = _masked(masked, target, spans, paired, removed, spelled, optional)
    return with_stand_ins(source, old, stand_ins)[0], draft


def _may_be_reworded(masked: MaskedSource, number: int) -> bool:
    """Return whether a translator may rightly leave a span out, as with `zwei` for `2`."""
    span = masked.spans[number]
    is_free_number = span.subtype == "number" and not masked.is_strict("number")
    return not span.is_given and (span.subtype in CARRIED or is_free_number)


def _recognised(
    masked: MaskedSource,
    text: str,
    others: Sequence[Span],
    forms: Sequence[Sequence[str]],
    markup: Sequence[ProtectedRange] = (),
) -> tuple[list[Span], dict[int, int]]:
    """Return the spans of a text, and pair those that are one of the `others` in any of its forms.

    Numbers in another format, and spans that no pattern finds, are looked for by their text.
    """
    by_text = {
        k: forms[k]
        for k, span in enumerate(others)
        if (not markup if span.is_given else span.subtype in ("number", "word", "symbol"))
    }
    given = {others[k].text for k in by_text if others[k].is_given}
    by_pattern = masked.protection.spans(text, markup)
    taken = [
        range(span.start, span.end)
        for span in by_pattern
        if span.is_given
        or (span.subtype != "number" and not any(span.text in other for other in given))
    ]
    found = {place.start: (k, place) for k, place in find_forms(text, by_text, taken).items()}
    ranges = [ProtectedRange(p.start, p.stop, others[k].subtype) for k, p in found.values()]
    spans = masked.protection.spans(text, sorted([*ranges, *markup])) if ranges else by_pattern
    paired = {own: found[span.start][0] for own, span in enumerate(spans) if span.start in found}
    return spans, _paired_by(lambda span: span.text, spans, others, paired, range(len(spans)))


def _masked(
    masked: MaskedSource,
    text: str,
    spans: Sequence[Span],
    paired: Mapping[int, int],
    removed: set[int],
    spelled: Mapping[int, str],
    optional: frozenset[int],
) -> MaskedDraft:
    """Remove some `spans` of a text, and replace the `paired` ones by the source's stand-ins."""
    between = [text[start:end] for start, end in gaps_between(spans, len(text))]
    text, kept, numbers = between[0], [], []
    for own, (span, after) in enumerate(zip(spans, between[1:], strict=True)):
        if own in removed:
            text = close_gap(text, after or "\0" * (own + 1 < len(spans))).removesuffix("\0")
            continue
        if own in paired:
            kept.append(span._replace(start=len(text), end=len(text) + len(span.text)))
            numbers.append(paired[own])
        text += span.text + after
    stand_ins = [
        masked.stand_ins[k]
        if masked.stand_ins[k] != masked.spans[k].text
        else spelled.get(k, masked.spellings[k][0])
        for k in numbers
    ]
    text, places = with_stand_ins(text, kept, stand_ins)
    hidden = {k: place for k, place in zip(numbers, places, strict=True) if not masked.stand_ins[k]}
    return MaskedDraft(text, hidden, spelled, optional - set(numbers))


def _in_the_same_place(masked: MaskedSource, other: str, spans: Sequence[Span]) -> dict[int, int]:
    """Pair the `spans` of the source `other` with the masked source's, by aligning the words."""
    sides = [outline(other, spans), outline(masked.source, masked.spans)]
    numbers = [
        {at: k for k, at in enumerate(i for i, unit in enumerate(side) if unit[0] == " ")}
        for side in sides
    ]
    return {
        numbers[0][at]: numbers[1][at - block.src_start + block.dest_start]
        for block in Levenshtein.opcodes(*sides)
        if block.tag == "equal"
        for at in range(block.src_start, block.src_end)
        if at in numbers[0]
    }


def _counterparts(
    spans: Sequence[Span],
    others: Sequence[Span],
    known: Mapping[int, int],
    among: Collection[int] | None = None,
) -> dict[int, int]:
    """Pair more of the `spans` with `others`: by equal text, then by subtype, then by kind."""
    paired = dict(known)
    for key in (
        lambda span: span.text,
        lambda span: span.subtype,
        lambda span: span.subtype if KIND_OF[span.subtype] == "tags" else KIND_OF[span.subtype],
    ):
        paired = _paired_by(
            key, spans, others, paired, range(len(spans)) if among is None else among
        )
    return paired


def _paired_by(
    key: Callable[[Span], str],
    spans: Sequence[Span],
    others: Sequence[Span],
    known: Mapping[int, int],
    among: Collection[int],
) -> dict[int, int]:
    """Pair each of the `spans` that is `among` the chosen with the first free one of equal key."""
    paired, taken = dict(known), set(known.values())
    free = collections.defaultdict[str, collections.deque[int]](collections.deque)
    for number, other in enumerate(others):
        if number not in taken:
            free[key(other)].append(number)
    for number, span in enumerate(spans):
        if number in among and number not in paired and free[key(span)]:
            paired[number] = free[key(span)].popleft()
    return paired
