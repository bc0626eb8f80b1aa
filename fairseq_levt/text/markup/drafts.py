"""Gives the protected spans of a draft, or of a memory's match, the source's stand-ins."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import regex
from rapidfuzz.distance import Levenshtein

from fairseq_levt.text.markup.conversions import is_converted
from fairseq_levt.text.markup.masking import MaskedSource, close_gap, outline, with_stand_ins
from fairseq_levt.text.markup.numbers import in_words
from fairseq_levt.text.markup.quantities import TIME
from fairseq_levt.text.markup.recognising import counterparts, recognise
from fairseq_levt.text.markup.spans import (
    CARRIED,
    STRAY_MASK,
    TAGS,
    ProtectedRange,
    Span,
    gaps_between,
)

# A translator may put these literals in words: `R&D`, `read/write`, `PhD`, `U.S`, `*name*`, `>`.
_MAY_BE_WORDS = regex.compile(
    r"\p{L}+(?:[/&]\p{L}+|--)|\p{Lu}[\p{L}-]*|(?:\p{Lu}\.)+\p{Lu}|\*\p{L}+\*|[^\w\s]{1,2}"
)


@dataclass(frozen=True)
class MaskedDraft:
    """A draft as the model sees it.

    The keys are indices of the source's spans. Higher ones stand for the draft's own emoji.
    """

    text: str
    hidden: Mapping[int, range] = field(default_factory=dict)  # their places, in the draft's order
    spellings: Mapping[int, str] = field(default_factory=dict)  # how the draft wrote a number
    optional: frozenset[int] = frozenset()  # the draft's author may have put these in other words


def source_as_draft(masked: MaskedSource) -> MaskedDraft:
    """Return the draft of a model that edits its source."""
    hidden = {k: place for k, place in enumerate(masked.places) if not masked.stand_ins[k]}
    return MaskedDraft(masked.text, hidden, dict(enumerate(span.text for span in masked.spans)))


def mask_draft(
    masked: MaskedSource, draft: str, known: Mapping[int, range] = {}, settled: Collection[int] = ()
) -> MaskedDraft:
    """Mask a draft. Some of the source's spans may have `known` places, or be `settled` without.

    A number or a literal that the source lacks becomes one that the draft lacks, or else stays.
    So does any other span if its subtype is strict, but it is then removed instead of staying.
    """
    if not (masked.spans or masked.protection.spans(draft)):
        return MaskedDraft(draft)
    spans, paired, spelled = recognise(masked, draft, (), known, settled)
    count, optional = len(masked.spans), {*settled, *spelled}
    optional.update(k for k in range(count) if _may_be_reworded(masked, k, draft))
    strict = {
        k for k, span in enumerate(spans) if span.is_syntax and masked.is_strict(span.subtype)
    }
    strays = {k: span for k, span in enumerate(spans) if k in strict or span.subtype == "literal"}
    wanted = {k: span for k, span in enumerate(masked.spans) if k not in optional}
    paired = counterparts(strays, wanted, paired)
    stand_ins: dict[int, str | None] = dict.fromkeys(strict)
    for own, span in enumerate(spans):
        if (k := paired.get(own)) is not None:
            is_itself, text = masked.stand_ins[k] == masked.spans[k].text, masked.spellings[k][0]
            stand_ins[own] = spelled.get(k, text) if is_itself else masked.stand_ins[k]
        elif masked.can_read and span.subtype == "symbol" and not span.text.isascii():
            paired[own], spelled[count + own], stand_ins[own] = count + own, span.text, ""
    text, places = _replaced(draft, spans, stand_ins)
    hidden = {paired[own]: place for own, place in places.items() if not stand_ins[own]}
    optional -= {*hidden, *masked.find_stand_ins(text)}
    return MaskedDraft(text, hidden, spelled, frozenset(optional))


def mask_match(
    masked: MaskedSource,
    source: str,
    target: str,
    in_source: Sequence[ProtectedRange] = (),
    in_target: Sequence[ProtectedRange] = (),
) -> tuple[str, MaskedDraft]:
    """Mask both sides of a fuzzy match with the stand-ins of the new source's spans.

    `in_source` and `in_target` are the match's own markup, where a document's reader has found it.
    A span that has changed, and that the `target` has in other words, stays in the `source`. The
    two sources then differ there, as they do in a word.
    """
    spans = recognise(masked, source, in_source, is_source=True)[0]
    protection, languages = masked.protection, masked.languages
    old = MaskedSource(source, protection, masked.trained, spans=spans, languages=languages)
    known = _in_the_same_place(masked, source, spans)
    successors = counterparts(dict(enumerate(spans)), dict(enumerate(masked.spans)), known)
    same = {k for k, new in successors.items() if spans[k].text == masked.spans[new].text}
    found, origins, _ = recognise(old, target, in_target, settled=range(len(spans)))
    markup = {k: span for k, span in enumerate(found) if span.is_syntax or span[:3] in in_target}
    origins = counterparts(markup, dict(enumerate(spans)), origins)
    updates: dict[int, str | None] = {  # The translator's own markup goes, but its words stay.
        own: span.text.strip("`") if span.subtype == "code" and span.text[0] == "`" else None
        for own, span in markup.items()
        if span.is_given
    }
    for own, k in origins.items():
        # The `25` of `25 mètres carrés` is only a part of `25 m²`.
        is_bare = spans[k].subtype == "number" and not spans[k].text[-1].isalpha()
        is_bare = is_bare or bool(regex.search(TIME, spans[k].text))
        if own in markup or (k not in same and (is_bare or found[own].text in old.spellings[k])):
            updates[own] = masked.spellings[successors[k]][0] if k in successors else None
    target, places = _replaced(target, found, updates)
    updated = {successors[origins[own]]: place for own, place in places.items() if own in origins}
    stand_ins = [STRAY_MASK * masked.trained.covers(span.subtype) for span in spans]
    for k, new in successors.items():
        is_right = k in same or new in updated or spans[k].is_syntax
        stand_ins[k] = masked.stand_ins[new] if is_right else spans[k].text
    settled = [successors[k] for k in same if not (spans[k].is_syntax or spans[k].is_given)]
    return with_stand_ins(source, spans, stand_ins)[0], mask_draft(masked, target, updated, settled)


def _may_be_reworded(masked: MaskedSource, number: int, draft: str) -> bool:
    """Tell if a translator may rightly leave a span out, as with `XXIe` for `21st`."""
    span = masked.spans[number]
    if span.is_given or (span.subtype == "number" and masked.is_strict("number")):
        return False
    if not span.is_syntax and f"`{span.text}`" in draft:  # The translator has set it as code.
        return True
    if not span.is_syntax and is_converted(masked.source, span.start, draft):
        return True
    if span.subtype == "number":
        is_checked = masked.has_literals and in_words("2", masked.languages[1])
        return masked.source[span.end : span.end + 1].isalpha() or not is_checked
    is_words = span.subtype in ("literal", *TAGS) and _MAY_BE_WORDS.fullmatch(span.text)
    return bool(span.subtype in CARRIED or is_words)


def _replaced(
    text: str, spans: Sequence[Span], new: Mapping[int, str | None]
) -> tuple[str, dict[int, range]]:
    """Replace some `spans` of a text, or remove them for None. Return the replacements' places."""
    between = [text[start:end] for start, end in gaps_between(spans, len(text))]
    text, kept = between[0], {}
    for own, (span, after) in enumerate(zip(spans, between[1:], strict=True)):
        if new.get(own, "") is None:
            text = close_gap(text, after or "\0" * (own + 1 < len(spans))).removesuffix("\0")
            continue
        if own in new:
            kept[own] = span._replace(start=len(text), end=len(text) + len(span.text))
        text += span.text + after
    text, places = with_stand_ins(text, list(kept.values()), [new[own] or "" for own in kept])
    return text, dict(zip(kept, places, strict=True))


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
