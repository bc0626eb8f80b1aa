"""Finds protected spans: text that must not be translated, such as tags and format fields."""

import bisect
import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import regex

from fairseq_levt.errors import LevtError
from fairseq_levt.text.markup.literals import IS_PROSE, TAG, WORD, find_literals
from fairseq_levt.text.markup.numbers import NUMBER

_LETTER = r"\p{Latin}\p{Greek}\p{Cyrillic}_"
_TAG_NAME = r"(?:[A-Za-z][\w:.-]*+|\d++(?=/?>))"
_ATTRIBUTES = r"""(?:\s++[\w:.@-]++(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s"'<>]++))?)*+\s*+"""
_VOID_TAG = r"(?i:br|hr|img|wbr)\b"
_COMMENT = r"<!--(?:[^<-]|<(?!!--)|-(?!->))*+-->"
_PRINTF = (
    r"[-+#0']*(?:\*|\d+)?(?:\.(?:\*|\d+))?"
    r"(?:<PRI\w+>|(?:hh|ll|[hlLqjzt])?[diouxXeEfFgGaAcCsSpr@])"
)
_PERCENTAGE = r"(?<=\d)%\p{L}{2}"  # `20%off` has no field
_BETWEEN_PERCENTS = rf"%(?!{_PRINTF}%)[A-Za-z_]\w++%"  # Symfony's `%count%`
_FORMAT_SPEC = r"(?:![rsa])?(?::(?:[^{}]|\{\w*\})*|, ?(?:number|date|time)\b[^{}]*)?"
_CHOICE = r"\{\s*+\w++\s*+,\s*+(?:plural|select|selectordinal)\s*+,(?:\s*+offset:\d++)?"  # ICU's
_BRANCH = r"\s*+=?\w++\s*+\{"
# Each kind of span that a user can name has subtypes. If two match at one place, the first wins.
_PATTERNS = {
    "code": {
        "code": r"```[\s\S]+?```|``(?:[^`]|`(?!`))+``"
        r"|(?:(?::[A-Za-z][\w+.-]*+){1,3}:)?`[^`]+`_{0,2}"
    },
    "tags": {
        "opening": rf"<(?!{_VOID_TAG}){_TAG_NAME}{_ATTRIBUTES}(?<!/)>",
        "closing": rf"</{_TAG_NAME}\s*>",
        "lone": rf"<{_TAG_NAME}{_ATTRIBUTES}/?>|{_COMMENT}|&(?:\w+|#\d+|#[xX]\p{{AHex}}+);",
    },
    "urls": {
        "url": r"(?:(?<![A-Za-z])[a-z]{2,9}://|\bwww\.)(?:[!#-&*-;=?-Z_a-z~\p{Latin}]|\([\w%]*\))+"
        r"(?<![.,;:!?*])|(?<![\w.+-])[A-Za-z0-9][\w.+-]*+@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+"
    },
    "fields": {
        "unnumbered": rf"(?!{_PERCENTAGE}|{_BETWEEN_PERCENTS})%{_PRINTF}|\{{{_FORMAT_SPEC}\}}",
        "field": rf"%(?:\d+\$|\([\w. -]+\)){_PRINTF}|%%|%L?\d\b|\{{\{{[^{{}}]*\}}\}}"
        rf"|[$%]?\{{\w[\w.\[\]]*{_FORMAT_SPEC}\}}|{_BETWEEN_PERCENTS}"
        r"|(?<![\w$])\$[A-Za-z_][A-Za-z0-9_]++|\{%[^{}]*%\}",
    },
    "numbers": {"number": rf"(?=\d)(?<![{_LETTER}\d]|\d[.,]){NUMBER}(?![{_LETTER}])"},
    # A separator parts texts that are translated by themselves: cells, menus and plural forms.
    "literals": {
        "separator": rf"\t++|;;|{_CHOICE}{_BRANCH}|\}}(?:{_BRANCH}|\s*+\}})(?<={_CHOICE}.{{,2000}})"
        r"|(?<=\p{L}[.!?]?)(?: [|>→] |\|)(?=\p{Lu}\p{Ll}|:\w|[\[{]\d)"
    },
}
KINDS = tuple(_PATTERNS)
MASKED_KINDS = KINDS[:-1]  # Literals borrow the masks of these, so that any model can carry them.
OWN_PATTERN = "pattern"  # the kind and subtype of spans found by --protect-pattern
# A word or a symbol that the model cannot read, and a line break.
CARRIED = ("word", "symbol", "break")
TAGS = ("opening", "closing")
KIND_OF = {
    **{subtype: kind for kind, own in _PATTERNS.items() for subtype in own},
    "literal": "literals",
    **{subtype: subtype for subtype in (OWN_PATTERN, *CARRIED)},
}

# A model sees a span as a mask: one private-use character that encodes its subtype and number.
# Prepared vocabularies contain the masks, so this order must not change.
_SUBTYPES = "code opening closing lone url unnumbered field number pattern".split()
_MASKS_PER_SUBTYPE = 12
_ENOUGH_TO_LEARN = 100  # A subtype with fewer spans than this in the training text is rare.
MASKS = [chr(0x10FF00 + number) for number in range(len(_SUBTYPES) * _MASKS_PER_SUBTYPE + 1)]
STRAY_MASK = MASKS[-1]  # masks a fuzzy match's span that the new source lacks
ANY_MASK = regex.compile(f"[{MASKS[0]}-{MASKS[-1]}]")

# Each pattern needs one of these. Looking for them is much faster, and most text has none.
_NAMED_FIELD = regex.compile("%[a-z]{2}")  # `%count` is one literal, and not the field `%c`.
_SIGN = regex.compile(rf"[`<>&/@%{{$\t|→\d{MASKS[0]}-{MASKS[-1]}]|;;|www\.")


class ProtectedRange(NamedTuple):
    """Characters of a source that the caller wants copied, such as the markup of a document.

    The subtype says how the range behaves:

    - `opening` and `closing` enclose words. They pair up as brackets do, and stay nested.
    - `code`, `url`, `field`, `number` and `lone` each take the place of a word, and may move.
    - `unnumbered` is a format field that must also keep its order among its like.
    - `symbol` is no part of the sentence. The model does not see it, and it stays by its word.
    """

    start: int
    end: int
    subtype: str = "lone"


class Span(NamedTuple):
    start: int
    end: int
    subtype: str
    text: str
    is_given: bool = False  # it was a `ProtectedRange`, which a pattern may not find

    @property
    def is_syntax(self) -> bool:
        """Whether a program would read it. Such a span is never put in other words."""
        return KIND_OF[self.subtype] not in ("numbers", "literals", *CARRIED)

    @property
    def family(self) -> str:
        """Spans of one family can take each other's place."""
        return self.subtype if KIND_OF[self.subtype] == "tags" else KIND_OF[self.subtype]

    @classmethod
    def at(cls, text: str, start: int, end: int, subtype: str, *, is_given: bool = False) -> "Span":
        return cls(start, end, subtype, text[start:end], is_given)


def gaps_between(spans: Iterable[Span | ProtectedRange], length: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end of the text before each span, and of the text after the last."""
    done = 0
    for span in spans:
        yield done, span.start
        done = span.end
    yield done, length


def mask_of(subtype: str, number: int) -> str:
    return MASKS[_SUBTYPES.index(subtype) * _MASKS_PER_SUBTYPE + number % _MASKS_PER_SUBTYPE]


@dataclass(frozen=True)
class Protection:
    """The kinds of span and the user's patterns to protect. It is false if both are empty."""

    kinds: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    rare: tuple[str, ...] = ()  # subtypes too rare in training for the model to place their masks

    @classmethod
    def of(
        cls,
        kinds: str | Iterable[str] | None,
        pattern: str | None = None,
        choices: tuple[str, ...] = KINDS,
    ) -> "Protection":
        """Parse --protect, as a list or a comma-separated string, and --protect-pattern."""
        names = kinds.replace(",", " ").split() if isinstance(kinds, str) else list(kinds or ())
        for name in names:
            if name not in (*choices, "all") and names != ["none"]:
                raise LevtError(
                    f"--protect has {name}; choose from {', '.join(choices)}, or give all or none."
                )
        try:
            if pattern is not None and regex.compile(pattern).match(""):
                raise LevtError("--protect-pattern matches empty text; use + in place of *.")
        except regex.error as error:
            raise LevtError(f"--protect-pattern is no regular expression: {error}.") from None
        chosen = tuple(kind for kind in choices if kind in names or "all" in names)
        return cls(chosen, (pattern,) if pattern else ())

    @classmethod
    def from_json(cls, stored: Any) -> "Protection":
        protection = cls.of(stored["kinds"] if stored else ())
        for pattern in stored["patterns"] if stored else ():
            protection |= cls.of((), pattern)
        return replace(protection, rare=tuple(stored.get("rare", ())) if stored else ())

    def with_rare_subtypes(self, counts: Mapping[str, int]) -> "Protection":
        """Mark as rare the subtypes that have too few `counts` in the training text."""
        rare = (s for s in _SUBTYPES if self.covers(s) and counts.get(s, 0) < _ENOUGH_TO_LEARN)
        return replace(self, rare=tuple(rare))

    def __bool__(self) -> bool:
        return bool(self.kinds or self.patterns)

    def __or__(self, other: "Protection") -> "Protection":
        kinds = tuple(kind for kind in KINDS if kind in self.kinds + other.kinds)
        return Protection(kinds, tuple(dict.fromkeys(self.patterns + other.patterns)))

    def with_all_masks(self) -> "Protection":
        """Return a copy that also masks rare subtypes, as the prepared training data does."""
        return replace(self, rare=())

    def covers(self, subtype: str) -> bool:
        if subtype in self.rare:
            return False
        return bool(self.patterns) if subtype == OWN_PATTERN else KIND_OF[subtype] in self.kinds

    def spans(self, text: str, given: Iterable[ProtectedRange] = ()) -> list[Span]:
        """Return the `given` ranges and the spans between them, from left to right."""
        spans = [Span.at(text, *each, is_given=True) for each in given]
        for start, end in list(gaps_between(spans, len(text))):
            spans += self._found(text, start, end)
        has_literals = "literals" in self.kinds and not IS_PROSE.fullmatch(text)
        return _with_literals(text, sorted(spans)) if has_literals else sorted(spans)

    def _found(self, text: str, offset: int, end: int) -> Iterator[Span]:
        text, done = text[offset:end], 0
        named = _expression_of(self.kinds) if self and _SIGN.search(text) else None
        # The user's patterns are compiled separately, so that their flags and groups still work.
        patterns = (*map(regex.compile, self.patterns), named)
        coming = [match for pattern in patterns if pattern and (match := pattern.search(text))]
        while coming and done < len(text):
            first = min(coming, key=lambda match: match.start())
            subtype = str(first.lastgroup) if first.re is named else OWN_PATTERN
            if first[0].strip(" "):
                yield Span(offset + first.start(), offset + first.end(), subtype, first[0])
            done = max(first.end(), first.start() + 1)
            later = (
                each if each.start() >= done else each.re.search(text, done) for each in coming
            )
            coming = list(filter(None, later))


@functools.cache
def _expression_of(kinds: tuple[str, ...]) -> regex.Pattern[str]:
    """Compile one expression, with a named group for each subtype of span."""
    named = [f"(?P<{s}>{p})" for kind in kinds for s, p in _PATTERNS[kind].items()]
    # A mask character in the input is itself protected.
    return regex.compile("|".join([*named, f"(?P<{OWN_PATTERN}>{ANY_MASK.pattern})"]), regex.S)


def _with_literals(text: str, spans: list[Span]) -> list[Span]:
    """Add the literals of a text. One that touches other spans takes them in, like `%Y-%m-%d`."""
    spans = [span for span in spans if span.is_given or span.subtype != "number"]
    outline = list(text)
    for span in spans:
        if not span.is_given and _NAMED_FIELD.match(text, span.start):
            continue
        is_apart = span.subtype in (*TAGS, "lone", "symbol", "separator")
        outline[span.start : span.end] = (TAG if is_apart else WORD) * len(span.text)
    for start, end, subtype in find_literals("".join(outline)):
        first, last = (bisect.bisect_left(spans, (at,)) for at in (start, end))
        inner, subtypes = spans[first:last], [span.subtype for span in spans[first:last]]
        if any(span.is_given for span in inner):  # These stay apart, so the rest clings to them.
            gaps = ((max(a, start), b) for a, b in gaps_between(inner, end))
            inner += [Span.at(text, a, b, "symbol") for a, b in gaps if text[a:b].strip()]
        else:
            subtype = "unnumbered" if "unnumbered" in subtypes else subtype
            inner = [Span.at(text, start, end, subtype)]
        spans[first:last] = sorted(inner)
    return spans
