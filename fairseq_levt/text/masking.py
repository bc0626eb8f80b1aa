"""Replaces the protected spans of a source with stand-ins for the model to translate around."""

import collections
from collections.abc import Iterable, Sequence

from rapidfuzz.distance import Levenshtein

from fairseq_levt.text.spans import KIND_OF, STRAY_MASK, ProtectedRange, Protection, Span, mask_of
from fairseq_levt.text.words import rough_words

# Either the text between two spans, or the index of a span.
Part = str | int


class MaskedSource:
    """A source in which each protected span is replaced by a stand-in.

    The stand-in is a mask character if the model was `trained` with masks for that subtype of span.
    Otherwise it is the span's own text.
    """

    def __init__(
        self,
        source: str,
        protection: Protection,
        trained: Protection,
        given: Sequence[ProtectedRange] = (),
    ) -> None:
        self.source, self.protection, self.trained = source, protection, trained
        self.spans = protection.spans(source, given) if protection or given else []
        seen: dict[str, int] = collections.defaultdict(int)
        self.stand_ins = []
        for span in self.spans:
            mask = mask_of(span.subtype, seen[span.subtype])
            self.stand_ins.append(mask if trained.covers(span.subtype) else span.text)
            seen[span.subtype] += 1
        self.text, self.places = self._shown(source, self.spans, self.stand_ins)

    def mask_draft(self, draft: str) -> str:
        """Replace each span of a draft with the source's stand-in for it, or else remove it."""
        spans = self.protection.spans(draft) if self.protection else []
        if not spans:
            return draft
        paired = _counterparts(spans, self.spans, {})
        return _joined(draft, spans, (self._stand_in(paired.get(k), "") for k in range(len(spans))))

    def mask_match(self, source: str, target: str) -> tuple[str, str]:
        """Mask both sides of a fuzzy match with the stand-ins of this source's spans."""
        if not self.protection:
            return source, target
        old, translated = self.protection.spans(source), self.protection.spans(target)
        paired = _counterparts(old, self.spans, self._in_the_same_place(source, old))
        stand_ins = [
            self._stand_in(paired.get(number), STRAY_MASK * self.trained.covers(span.subtype))
            for number, span in enumerate(old)
        ]
        origins = _counterparts(translated, old, {})
        # The match's target may have a span that its source lacks but the new source has.
        unused = {k: span for k, span in enumerate(self.spans) if k not in paired.values()}
        spare = {(s.subtype, s.text): self.stand_ins[k] for k, s in unused.items()}
        in_target = [
            stand_ins[origins[k]] if k in origins else spare.pop((span.subtype, span.text), "")
            for k, span in enumerate(translated)
        ]
        return self._shown(source, old, stand_ins)[0], _joined(target, translated, in_target)

    def _stand_in(self, number: int | None, otherwise: str) -> str:
        return otherwise if number is None else self.stand_ins[number]

    def _shown(
        self, source: str, spans: Sequence[Span], stand_ins: Sequence[str]
    ) -> tuple[str, list[range]]:
        """Return the model's input and each span's place in it. Untrained tags are left out."""
        text, places = "", []
        for part in split(source, spans):
            if isinstance(part, int):
                subtype = spans[part].subtype
                is_hidden = subtype in ("opening", "closing") and not self.trained.covers(subtype)
                part = "" if is_hidden else stand_ins[part]
                places.append(range(len(text), len(text) + len(part)))
            text += part
        return text, places

    def _in_the_same_place(self, other: str, spans: Sequence[Span]) -> dict[int, int]:
        """Pair the `spans` of the source `other` with this source's, by aligning the words."""
        sides = [outline(other, spans), outline(self.source, self.spans)]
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


def split(text: str, spans: Sequence[Span]) -> list[Part]:
    """Split a text at its spans, into a list that alternates text and span indices."""
    parts: list[Part] = []
    done = 0
    for number, span in enumerate(spans):
        parts += [text[done : span.start], number]
        done = span.end
    return [*parts, text[done:]]


def outline(text: str, spans: Sequence[Span]) -> list[str]:
    """Split a text into words, with each span replaced by a space and its subtype."""
    return [
        unit
        for part in split(text, spans)
        for unit in (rough_words(part) if isinstance(part, str) else [f" {spans[part].subtype}"])
    ]


def close_gap(before: str, after: str) -> str:
    """Join the texts on both sides of a removed span, without leaving an extra space."""
    if not after or after[0] in " .,)":
        return before.removesuffix(" ") + (after if before else after.removeprefix(" "))
    return before + after


def _joined(text: str, spans: Sequence[Span], stand_ins: Iterable[str]) -> str:
    between = [part for part in split(text, spans) if isinstance(part, str)]
    joined = between[0]
    for stand_in, after in zip(stand_ins, between[1:], strict=True):
        joined = joined + stand_in + after if stand_in else close_gap(joined, after)
    return joined


def _counterparts(
    spans: Sequence[Span], others: Sequence[Span], known: dict[int, int]
) -> dict[int, int]:
    """Pair spans with `others` in order: by equal text, then by subtype, then by kind."""
    paired = dict(known)
    for key in (
        lambda span: span.text,
        lambda span: span.subtype,
        lambda span: span.subtype if KIND_OF[span.subtype] == "tags" else KIND_OF[span.subtype],
    ):
        taken = set(paired.values())
        free = collections.defaultdict(list)
        for number, other in reversed(list(enumerate(others))):
            if number not in taken:
                free[key(other)].append(number)
        for number, span in enumerate(spans):
            if number not in paired and free[key(span)]:
                paired[number] = free[key(span)].pop()
    return paired
