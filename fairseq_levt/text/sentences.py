"""Splits a paragraph into sentences, and joins their translations into a paragraph."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence

import sentencex

from fairseq_levt.text.spans import Span
from fairseq_levt.text.words import base_language


def split_sentences(paragraph: str, language: str, spans: Sequence[Span] = ()) -> list[str]:
    """Split a paragraph, but never inside `spans`. An unknown language gets English rules."""
    plain = re.sub(r"\s", " ", replace_spans_with_filler(paragraph, spans))
    starts, done = [], 0
    for sentence in filter(None, map(str.strip, sentencex.segment(base_language(language), plain))):
        if (start := plain.find(sentence, done)) >= 0:
            starts.append(start)
            done = start + len(sentence)
    cuts = itertools.pairwise([0, *starts[1:], len(paragraph)])
    return [paragraph[start:stop].strip() for start, stop in cuts]


def replace_spans_with_filler(text: str, spans: Sequence[Span]) -> str:
    """Replace each protected span with filler of the same length."""
    for span in spans:
        text = text[: span.start] + "X".ljust(len(span.text), "x") + text[span.end :]
    return text


def join_sentences(sentences: Iterable[str]) -> str:
    """Join sentences with spaces, except after full-width punctuation such as `。`."""
    paragraph = ""
    for sentence in filter(None, sentences):
        last = paragraph[-1:] or "。"
        is_full_stop = unicodedata.east_asian_width(last) in "WF" and not last.isalnum()
        paragraph += sentence if is_full_stop else f" {sentence}"
    return paragraph


def replace_sentences(paragraph: str, sentences: Iterable[str], edited: Iterable[str]) -> str:
    """Replace each sentence of a paragraph by its edited form, keeping the spacing between them."""
    text, done = "", 0
    for sentence, output in zip(sentences, edited, strict=True):
        start = paragraph.index(sentence, done)
        text, done = text + paragraph[done:start] + output, start + len(sentence)
    return text + paragraph[done:]
