"""Splits a text into lines and sentences, and chooses the spaces between their translations."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence

import sentencex

from fairseq_levt.text.markup.spans import TAGS, Span, gaps_between
from fairseq_levt.text.words import base_language

_MAY_HAVE_SEVERAL = re.compile(r"[.!?][^\w.!?]*\w|\n")
# sentencex would not split inside these, so a long quotation would stay whole.
_QUOTES = re.compile('["“”„«»]')
_OPENS, _CLOSES = "\x02", "\x03"  # take the place of each character of a tag
_ENDS_A_LINE = re.compile(rf"[.:;!?。][\"”»)\]\s{_CLOSES}]*$")
_CLOSING_MARKS = re.compile(rf"[\"“”«»{_CLOSES}]*(?:\s*[”»]?\s*{_CLOSES}+|\s+»(?!\w))*")
_FULL_LINE = 40  # A line of this many characters may have been broken only for its length.


def split_sentences(text: str, language: str, spans: Sequence[Span] = ()) -> list[range]:
    """Return the characters of each sentence, without the white space between them.

    A line break ends a sentence, unless it only wraps one. No sentence ends inside one of the
    `spans`, and a separator among them stands between sentences. An unknown language gets English
    rules.
    """
    may_have_several = not text.isascii() or _MAY_HAVE_SEVERAL.search(text)
    plain = replace_spans_with_filler(text, spans) if may_have_several else ""
    separators = [span for span in spans if span.subtype == "separator"]
    sentences = []
    for start, end in gaps_between(separators, len(text)):
        cuts = [start + at for at in _ends(plain[start:end], language)] if plain else [end]
        for first, last in itertools.pairwise([start, *cuts]):
            if body := text[first:last].strip():
                at = text.index(body, first)
                sentences.append(range(at, at + len(body)))
    return sentences


def replace_spans_with_filler(text: str, spans: Sequence[Span]) -> str:
    """Replace each protected span with filler of the same length, which has no space or stop."""
    pieces = []
    for number, (start, end) in enumerate(gaps_between(spans, len(text))):
        pieces.append(text[start:end])
        for span in spans[number : number + 1]:
            if span.subtype in TAGS:
                pieces.append((_OPENS if span.subtype == "opening" else _CLOSES) * len(span.text))
            else:
                first = "0" if span.subtype == "number" else "X"
                pieces.append(first.ljust(len(span.text), first.lower()))
    return "".join(pieces)


def space_after(sentence: str) -> str:
    """Return the space that follows a sentence: none after full-width punctuation such as `。`."""
    last = sentence[-1:] or "。"
    return "" if unicodedata.east_asian_width(last) in "WF" and not last.isalnum() else " "


def _ends(text: str, language: str) -> Iterator[int]:
    """Yield the end of each sentence, in a text whose spans are filler."""
    for start, end in _lines(text):
        yield from (start + at for at in _sentence_ends(text[start:end], language))
        yield end


def _lines(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each line. The lines of a wrapped sentence count as one."""
    lines, start, end = text.split("\n"), 0, 0
    first = lines[0]
    for line, following in itertools.pairwise(lines):
        end += len(line) + 1
        if not _is_wrapped(first, line, following):
            yield start, end
            start, first = end, following
    yield start, len(text)


def _is_wrapped(first: str, line: str, following: str) -> bool:
    """Tell if a `line` runs on into the `following` one, in a paragraph that starts at `first`."""
    indents = {len(each) - len(each.lstrip()) for each in (line, following)}
    start, line, following = (
        each.replace(_OPENS, "").replace(_CLOSES, "").strip() for each in (first, line, following)
    )
    if len(indents) > 1 or not (line and following[:1].isalnum()) or _ENDS_A_LINE.search(line):
        return False
    is_full = len(line) >= _FULL_LINE
    if following[0].islower():
        return is_full or start[0].isupper()
    return is_full and (line.endswith(",") or line.split()[-1].islower())


def _sentence_ends(line: str, language: str) -> Iterator[int]:
    """Yield the end of each sentence but the last, after its closing quotes and tags."""
    plain = re.sub(rf"[\s{_OPENS}{_CLOSES}]", " ", _QUOTES.sub(" ", line))
    words = [found.span() for found in re.finditer(r"\S+", plain)]
    offsets = [at for start, end in words for at in range(start, end + 1)]
    compact, done, ends = " ".join(plain.split()), 0, []
    for sentence in map(str.strip, sentencex.segment(base_language(language), compact)):
        if sentence and (start := compact.find(sentence, done)) >= 0:
            done = start + len(sentence)
            ends.append((offsets[done - 1] + 1, compact[done : done + 2].lstrip()[:1]))
    for stop, following in ends[:-1]:
        closing = _CLOSING_MARKS.match(line, stop)
        end = closing.end() if closing else stop
        is_spaced = line[end : end + 1].isspace() or not space_after(line[stop - 1])
        if is_spaced and not (end > stop and following.islower()):  # as in `"Stop!" he said`
            yield end
