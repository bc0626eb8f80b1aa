"""Updates the names and identifiers in a fuzzy match to those of the new source."""

import regex
from rapidfuzz.distance import Levenshtein

_WORD = regex.compile(r"\w+://\S*[\w/]|\w+(?:[.'@]\w+)*|\S")
_IDENTIFIER = regex.compile(r".+[\p{Lu}\d_.]|[\d_]")
_MARKS = "*_\"'"
_MAX_WORDS = 3


def swap_placeables(old: str, translation: str, new: str) -> tuple[str, str]:
    """Replace untranslated names in a match, `old` and its `translation`, by those of `new`."""
    ours, theirs = (list(_WORD.finditer(text)) for text in (old, new))
    blocks = Levenshtein.opcodes([word[0] for word in ours], [word[0] for word in theirs])
    in_old, in_translation = [], []
    for block in blocks:
        removed = ours[block.src_start : block.src_end]
        added = theirs[block.dest_start : block.dest_end]
        are_names = block.tag == "replace" and all(map(_is_name, removed + added))
        if not are_names or len(removed) > _MAX_WORDS:
            continue
        start, end = removed[0].start(), removed[-1].end()
        name, other = old[start:end], new[added[0].start() : added[-1].end()]
        alone = regex.compile(rf"(?<![\w'\u2019.]){regex.escape(name)}(?![\w'\u2019]|\.\w)")
        starts = [found.start() for found in alone.finditer(old)]
        places = [found.span() for found in alone.finditer(translation)]
        if len(starts) == len(places) and start in starts:
            in_old.append(((start, end), other))
            in_translation.append((places[starts.index(start)], other))
    return _swapped(old, in_old), _swapped(translation, in_translation)


def _is_name(word: regex.Match[str]) -> bool:
    """Tell if a word is an identifier, is quoted or emphasised, or has a capital mid-sentence."""
    before, after = word.string[: word.start()], word.string[word.end() :]
    is_marked = before[-1:] == after[:1] and bool(before) and before[-1] in _MARKS
    is_proper = word[0].istitle() and before.rstrip()[-1:].islower()
    return word[0][0].isalnum() and (is_marked or is_proper or bool(_IDENTIFIER.match(word[0])))


def _swapped(text: str, swaps: list[tuple[tuple[int, int], str]]) -> str:
    done = len(text)
    for (start, end), name in sorted(swaps, reverse=True):
        if end <= done:
            text, done = text[:start] + name + text[end:], start
    return text
