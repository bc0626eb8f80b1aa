"""Keeps links to a Markdown page's headings working, though their anchors come from their words."""

import collections
import itertools
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import regex

from fairseq_levt.files.documents.markdown_events import parse


class _Heading(NamedTuple):
    end: int  # of its text
    anchors: list[str]  # as GitHub makes it, and as MkDocs does


def with_old_anchors(source: str, translation: str) -> str:
    """Add an empty `<a id>` to each heading of a translation that has lost an anchor."""
    parts, done = [], 0
    for old, new in zip(_headings(source), _headings(translation), strict=False):
        lost = (
            ours for ours, theirs in zip(old.anchors, new.anchors, strict=False) if ours != theirs
        )
        tags = (f'<a id="{anchor}"></a>' for anchor in dict.fromkeys(lost) if anchor)
        parts += [translation[done : new.end], *(tag for tag in tags if tag not in translation)]
        done = new.end
    return "".join(parts) + translation[done:]


def _headings(source: str) -> Iterator[_Heading]:
    events, counts = parse(source), collections.Counter[tuple[str, str]]()
    for start in (event for event in events if event.name == "Heading"):
        inside = list(itertools.takewhile(lambda event: event.name != "Heading", events))
        text = "".join(event.value for event in inside if event.kind in ("Text", "Code"))
        anchors = []
        # Each numbers a repeated heading in its own way.
        for slug, mark in () if start.value["id"] else ((_github(text), "-"), (_mkdocs(text), "_")):
            anchors.append(f"{slug}{mark}{counts[slug, mark]}" if counts[slug, mark] else slug)
            counts[slug, mark] += 1
        yield _Heading(max((event.end for event in inside), default=start.end), anchors)


def _github(heading: str) -> str:
    return regex.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _mkdocs(heading: str) -> str:
    without_icons = re.sub(r":[a-z][\w+-]*:(?:\{[^{}]*\})?", "", heading)
    letters = unicodedata.normalize("NFKD", without_icons).encode("ascii", "ignore").decode()
    return re.sub(r"[-\s]+", "-", re.sub(r"[^\w\s-]", "", letters).strip().lower())
