"""Reads translation memories in TMX."""

import re
from collections.abc import Iterator
from pathlib import Path

from fairseq_levt.files import inline, xml
from fairseq_levt.files.catalogues.catalogue import Pair
from fairseq_levt.text.languages import english_name
from fairseq_levt.text.words import base_language


def read_pairs(path: Path, languages: tuple[str, str]) -> Iterator[Pair]:
    return (pair for _, pair in _dated_pairs(path, languages))


def read_memory(path: Path, languages: tuple[str, str]) -> Iterator[Pair]:
    """Yield the pairs from the oldest to the newest, so that the newest of a source wins."""
    return (pair for _, pair in sorted(_dated_pairs(path, languages), key=lambda each: each[0]))


def _dated_pairs(path: Path, languages: tuple[str, str]) -> Iterator[tuple[str, Pair]]:
    first, present, count = "", set[str](), 0
    are_codes = all(map(english_name, languages))
    for element in xml.stream(path, "tmx", ("header", "tu")):
        if xml.name_of(element) == "header":
            first = element.get("srclang", "")
            continue
        sides = languages
        if not are_codes:
            sides = xml.choose_languages(path, element, ["tuv"], languages, first)
        segments = [
            segment
            for side in sides
            for variant in xml.in_language(element, side)[:1]
            for segment in variant.findall("{*}seg")[:1]
        ]
        if len(segments) == 2:
            count += 1
            owners = (element, *segments[1].iterancestors("{*}tuv"))
            dates = (each.get(key, "") for each in owners for key in ("changedate", "creationdate"))
            date = max(re.sub(r"\D", "", date) for date in dates)
            yield date, Pair(*inline.pair_of(*map(inline.read_segment, segments)))
        else:
            present.update(map(xml.language, element.iter("{*}tuv")))
    is_absent = not set(map(base_language, languages)) <= set(map(base_language, present))
    if present and is_absent and not count:
        raise xml.other_languages(path, sorted(present), languages)
