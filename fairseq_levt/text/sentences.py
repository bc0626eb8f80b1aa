"""A paragraph to its sentences, and their translations back to a paragraph."""

import unicodedata
from collections.abc import Iterable

import sentencex


def split_sentences(paragraph: str, language: str) -> list[str]:
    """`language` is a file suffix, such as `pt_BR`. An unknown one gets English rules."""
    sentences = sentencex.segment(language.partition("_")[0].lower(), paragraph)
    return [sentence for sentence in sentences if sentence.strip()] or [paragraph]


def join_sentences(sentences: Iterable[str]) -> str:
    """No space follows a full-width stop."""
    paragraph = ""
    for sentence in filter(None, sentences):
        last = paragraph[-1:] or "。"
        is_full_stop = unicodedata.east_asian_width(last) in "WF" and not last.isalnum()
        paragraph += sentence if is_full_stop else f" {sentence}"
    return paragraph
