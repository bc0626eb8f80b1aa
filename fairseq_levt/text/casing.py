"""Rewrites text in capitals or in title case as ordinary text, and puts the case back."""

import enum
from collections.abc import Callable, Sequence

import regex

from fairseq_levt.text.phrases import capitalised
from fairseq_levt.text.words import base_language

_WORD = regex.compile(r"[\p{Lu}\p{Ll}][\p{Lu}\p{Ll}\p{M}\p{Cf}]*(?:['\u2019]\p{L}+)*")
# No title has a long word in lower case. Most text does, so this is tested first.
_LONG_LOWER_WORD = regex.compile(r"(?<!\S)\p{Ll}{5}")
_MINOR_WORDS = frozenset("a an and as at but by for from in nor of on or the to with".split())


class Case(enum.Enum):
    ORDINARY = enum.auto()
    CAPITALS = enum.auto()
    TITLE = enum.auto()


def in_ordinary_case(
    text: str, encode: Callable[[str], Sequence[int]], kept: Sequence[range] = ()
) -> tuple[str, Case]:
    """Return a text as it would be written in a sentence, and the case that it had.

    Each word gets the form that the vocabulary spells in the fewest and commonest tokens, so names
    and acronyms keep their capitals. The characters in `kept` neither count nor change.
    """
    if not kept and _LONG_LOWER_WORD.search(text):
        return text, Case.ORDINARY
    skipped = {at for place in kept for at in place}
    words = [word for word in _WORD.finditer(text) if word.start() not in skipped]
    case = _case_of([word[0] for word in words], text)
    if case is Case.ORDINARY:
        return text, case

    def cost(word: str) -> tuple[int, int]:
        tokens = encode(word)
        return len(tokens), sum(tokens)

    recased, known = list(text), 0
    for number, word in enumerate(words):
        lower = word[0].lower().replace("i\u0307", "i")
        if case is Case.CAPITALS:
            forms = [word[0], lower, capitalised(lower)]
        else:
            forms = [word[0], lower] if word[0].capitalize() == word[0] else [word[0]]
        best = min(forms, key=cost)
        known += best != word[0] and len(encode(best)) < max(2, len(encode(word[0])))
        if len(best) == len(word[0]):
            recased[word.start() : word.end()] = best if number else capitalised(best)
    # Otherwise it is more likely a name, an acronym or a code.
    is_prose = known and (case is Case.CAPITALS or 2 * known >= sum(w[0].istitle() for w in words))
    ordinary = "".join(recased)
    return (ordinary, case) if is_prose and ordinary != text else (text, Case.ORDINARY)


def in_case(text: str, case: Case, language: str) -> str:
    """Write ordinary text in a `case`. Only English has title case; others write titles plainly."""
    language = base_language(language)
    if case is Case.CAPITALS:
        return (text.replace("i", "İ") if language in ("tr", "az") else text).upper()
    if case is Case.TITLE and language == "en":
        return _WORD.sub(lambda w: w[0] if w[0] in _MINOR_WORDS else capitalised(w[0]), text)
    return text


def _case_of(words: Sequence[str], text: str) -> Case:
    if sum(map(len, words)) > 1 and all(word.isupper() for word in words):
        return Case.CAPITALS
    lower = [word for word in words if word[0].islower()]
    if len(words) < 2 or (lower and (len(words) < 3 or text.rstrip().endswith("."))):
        return Case.ORDINARY
    is_title = all(len(word) <= 4 for word in lower) and 2 * len(lower) < len(words)
    return Case.TITLE if is_title else Case.ORDINARY
