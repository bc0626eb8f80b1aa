"""A catalogue's message, as the phrases that a model translates and the syntax around them."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from fairseq_levt.errors import SentenceError
from fairseq_levt.files.catalogues import icu, pod
from fairseq_levt.files.catalogues.accelerators import (
    MARKED_WORD,
    MARKS,
    Accelerators,
    with_accelerator,
)
from fairseq_levt.files.catalogues.formats import PLAIN, Format, formats_named
from fairseq_levt.files.documents.passages import Writer
from fairseq_levt.text.markup.prose import Piece, Prose, raw_text
from fairseq_levt.text.markup.spans import Protection, gaps_between
from fairseq_levt.text.sentences import replace_spans_with_filler

_SPANS = Protection.of("tags,fields,urls,code")
# Layout is not translated: margins, the columns of a table, and the bars between plural forms.
_LAYOUT = re.compile(r"\A\s+|(?<!\s)(?:\s+\Z|\s*(?:\t|\|+)\s*|(?<![.!?]) {2,}(?=\S))")
# Symfony may start each form with the numbers that it is for, as `{0}` or `]1,Inf[`.
_INTERVAL = re.compile(r"(?:\{[-\d.,\s]+\}|[\[\]][-\w.*]+\s*,\s*[-+\w.*]+[\[\]])\s*")
# A pattern for dates, as Unicode, Qt and .NET write it: `MMM d, yyyy`. Its fields look like words.
_DATE_FIELD = r"(?:[yYMdDE]{1,8}|Do|[hH]{1,2}|mm|ss|SSS|zzz|tt|AP)\b"
_DATE_JOINT = r"(?:[-/.:, ]{1,2}|'T')"
_DATE = (
    rf"\b(?:{_DATE_FIELD}{_DATE_JOINT}){{0,6}}(?:yy+|YY+|MM+|dd+|DD+|[hH]{{1,2}}:mm)[Md]*\b"
    rf"(?:{_DATE_JOINT}{_DATE_FIELD})*(?:(?<=mm|ss) [aA]\b)?"
)
_LITERAL = re.compile(f"{MARKED_WORD.pattern}|{_DATE}")
_TAG_WITH_FIELD = re.compile(r"<[A-Za-z][\w:-]*\s[^<>=\0]*=[^<>\0]*\0[^<>]*>")
_ICU_QUOTE = re.compile(r"''|'[{}#][^']*'?")
_BEFORE_ICU_SYNTAX = re.compile(r"'(?=[{}#]|$)")

Translated = tuple[str, Sequence[range]]  # a phrase's text, and the places of its markup in it


@dataclass
class _Phrase:
    prose: Prose
    choices: dict[int, list["_Part"]] = field(default_factory=dict)  # by the index of their markup
    accelerator: str = ""  # the mark and its letter
    write: Writer | None = None  # for a passage of Markdown


_Part = str | _Phrase


class Message:
    """One source text of a catalogue. Translate its `phrases`, and give the results to `join`."""

    def __init__(
        self, source: str, flags: Sequence[str | Format], accelerators: Accelerators
    ) -> None:
        self.source, self.formats = source, formats_named(flags)
        self.is_icu, self._accelerators = icu.is_icu(source), accelerators
        self._format = PLAIN if self.is_icu else next(iter(self.formats), PLAIN)
        self._is_markdown = "markdown-text" in flags
        if self.is_icu:
            self._parts = self._branch(icu.parse(source))
        elif self._is_markdown:
            self._parts = _markdown_parts(source)
        else:
            self._parts = self._split(list(pod.with_codes(self._format.pieces(source))), {})
        self.phrases = [phrase.prose for phrase in _phrases(self._parts) if phrase.prose.has_words]

    def join(self, translations: Sequence[Translated]) -> str:
        """Make the message's translation of one for each phrase, or raise a `SentenceError`."""
        by_phrase = dict(zip(map(id, self.phrases), translations, strict=True))
        text = self._join(self._parts, lambda prose: by_phrase.get(id(prose)))
        marks = "" if self._is_markdown else MARKS
        if not self._fits(text) or any(text.count(c) != self.source.count(c) for c in marks):
            raise SentenceError(0, "its translation would damage a field or an accelerator key")
        return text

    def adapted(self, known: str) -> str | None:
        """Give a person's translation the source's margins. Return None if its fields differ."""
        for each in self.formats:
            ours, theirs = (each.arguments(text) for text in (self.source, known))
            if ours != theirs:
                return None
        return self.source.replace(self.source.strip(), known.strip(), 1)

    def _fits(self, translation: str) -> bool:
        """Tell if a translation has the source's fields, so that its program will not fail."""
        if self.is_icu:
            return _syntax(icu.parse(translation)) == _syntax(icu.parse(self.source))
        return all(each.fields(translation) == each.fields(self.source) for each in self.formats)

    def _branch(self, branch: icu.Branch) -> list[_Part]:
        pieces, choices = list[Piece](), dict[int, list[_Part]]()
        for part in branch:
            if isinstance(part, str):
                pieces += _with_markup([Piece(part, part)], _ICU_QUOTE, _unquoted)
            elif len(part.parts) == 1:
                pieces.append(Piece.markup(str(part.parts[0]), "field"))
            else:
                # The words around a choice are translated with a field in its place.
                pieces.append(Piece(f"{{{len(choices)}}}", f"{{{len(choices)}}}", "field"))
                branches = ([p] if isinstance(p, str) else self._branch(p) for p in part.parts)
                choices[id(pieces[-1])] = list(itertools.chain(*branches))
        return self._split(pieces, choices)

    def _split(self, pieces: list[Piece], choices: dict[int, list[_Part]]) -> list[_Part]:
        """Split pieces into phrases at the layout between them."""
        units = _with_whole_tags(_units(pieces))
        plain = _outline_of(units)
        outline = replace_spans_with_filler(plain, _SPANS.spans(plain))
        has_forms = "|" in outline and not self.formats
        parts, done = list[_Part](), 0
        for start, end in [
            *(found.span() for found in _LAYOUT.finditer(outline)),
            (len(units),) * 2,
        ]:
            interval = _INTERVAL.match(plain, done, start) if has_forms else None
            first = interval.end() if interval else done
            parts += [raw_text(units[done:first]), self._phrase(units[first:start], choices)]
            parts.append(raw_text(units[start:end]))
            done = end
        return parts

    def _phrase(self, units: list[Piece], choices: dict[int, list[_Part]]) -> _Phrase:
        """Take out a phrase's accelerator, and protect date patterns and names with a `_`."""
        outline, accelerator = _outline_of(units), ""
        if (at := self._accelerators.find(outline)) is not None:
            accelerator, units = outline[at : at + 2], units[:at] + units[at + 1 :]
        pieces = _with_markup(_merged(units), _LITERAL, lambda raw: Piece(raw, raw, "code"))
        prose = Prose(pieces)
        own = {k: choices[id(p)] for k, p in enumerate(prose.markup) if id(p) in choices}
        return _Phrase(prose, own, accelerator)

    def _join(self, parts: Sequence[_Part], find: Callable[[Prose], Translated | None]) -> str:
        return "".join(p if isinstance(p, str) else self._write(p, find) for p in parts)

    def _write(self, phrase: _Phrase, find: Callable[[Prose], Translated | None]) -> str:
        prose = phrase.prose
        if phrase.write:
            translated = find(prose)
            return phrase.write(prose, *translated) if translated else raw_text(prose.pieces)
        if translated := find(prose):
            pieces = prose.rewritten(*translated, self._format.escape)
        else:
            pieces = _units(prose.pieces)
        choices = {id(prose.markup[k]): parts for k, parts in phrase.choices.items()}
        if self.is_icu:
            pieces = _without_quoting(pieces)
        pieces = [
            piece._replace(raw=self._join(choices[id(piece)], find))
            if id(piece) in choices
            else piece
            for piece in pieces
        ]
        if not phrase.accelerator:
            return raw_text(pieces)
        taken = [bool(piece.subtype) for piece in pieces]
        for span in _SPANS.spans(_outline_of(pieces)):
            taken[span.start : span.end] = [True] * len(span.text)
        return with_accelerator(pieces, phrase.accelerator[0], phrase.accelerator[1], taken)


def _markdown_parts(source: str) -> list[_Part]:
    from fairseq_levt.files.documents import markdown

    parts, done = list[_Part](), 0
    for start, end, prose, write in sorted(markdown.read(source).passages, key=lambda p: p.start):
        if start >= done:
            parts += [source[done:start], _Phrase(prose, write=write)]
            done = end
    return [*parts, source[done:]]


def _phrases(parts: Sequence[_Part]) -> Iterator[_Phrase]:
    for part in parts:
        if isinstance(part, _Phrase):
            yield part
            for choice in part.choices.values():
                yield from _phrases(choice)


def _units(pieces: Iterable[Piece]) -> list[Piece]:
    """Split plain pieces into characters, so that each piece is one character of an outline."""
    units = []
    for piece in pieces:
        is_plain = not piece.subtype and piece.raw == piece.text
        units += [Piece(c, c) for c in piece.text] if is_plain else [piece]
    return units


def _with_whole_tags(units: list[Piece]) -> list[Piece]:
    """Make plain text of a field inside a tag, as in `<a href="%s">`, so that the tag is found."""
    for tag in reversed(list(_TAG_WITH_FIELD.finditer(_outline_of(units)))):
        raw = raw_text(units[tag.start() : tag.end()])
        units[tag.start() : tag.end()] = map(Piece, raw, raw)
    return units


def _outline_of(units: Iterable[Piece]) -> str:
    return "".join("\0" if unit.subtype else unit.text for unit in units)


def _merged(units: Sequence[Piece]) -> Iterator[Piece]:
    """Join each run of plain characters into one piece."""
    for is_plain, run in itertools.groupby(units, lambda u: not u.subtype and u.raw == u.text):
        if is_plain:
            text = raw_text(run)
            yield Piece(text, text)
        else:
            yield from run


def _with_markup(
    pieces: Iterable[Piece],
    pattern: re.Pattern[str],
    make: Callable[[str], Piece],
) -> list[Piece]:
    """Make a piece of each match of a pattern in plain text, outside tags, fields and URLs."""
    result = []
    for piece in pieces:
        if piece.subtype or piece.raw != piece.text:
            result.append(piece)
            continue
        text, done = piece.text, 0
        for gap in gaps_between(_SPANS.spans(text), len(text)):
            for found in pattern.finditer(text, *gap):
                before, done = text[done : found.start()], found.end()
                result += [Piece(before, before), make(found[0])]
        result.append(Piece(text[done:], text[done:]))
    return result


def _unquoted(raw: str) -> Piece:
    return Piece(raw, "'") if raw == "''" else Piece(raw, raw, "lone")


def _without_quoting(pieces: Sequence[Piece]) -> list[Piece]:
    """Curl an apostrophe before a field, as in `d'{name}`. A straight one would quote the field."""
    following = [piece.raw[:1] for piece in pieces[1:]] + [""]
    return [
        Piece("\u2019", "\u2019")
        if piece.raw == "'" and _BEFORE_ICU_SYNTAX.match(f"'{after}")
        else piece
        for piece, after in zip(pieces, following, strict=False)
    ]


def _syntax(branch: icu.Branch) -> list[str]:
    """List the syntax of an ICU message, in an order that moving its arguments does not change."""
    arguments = (part.parts for part in branch if isinstance(part, icu.Argument))
    return sorted(
        "".join(part if isinstance(part, str) else str(_syntax(part)) for part in parts)
        for parts in arguments
    )
