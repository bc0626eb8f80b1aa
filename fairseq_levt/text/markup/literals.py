"""Finds literals: every run of characters that is neither ordinary words nor their punctuation.

The patterns describe prose. Whatever they leave is a literal, so no syntax needs to be known.
They read an *outline*, in which `TAG` and `WORD` stand for each character of the other spans.
"""

import functools
import re
from collections.abc import Iterator

import regex

from fairseq_levt.text.markup.english import ENDINGS, FUNCTION_WORDS, PREFIXES, SCALES
from fairseq_levt.text.markup.numbers import SPACED_NUMBER
from fairseq_levt.text.markup.quantities import CURRENCY, TIME

TAG, WORD = "\x01", "\x02"
# Most sentences match this, which is much faster to test.
IS_PROSE = re.compile(r"""(?:[("]?(?:[A-Z]+|[A-Z]?[a-z]+)(?:['-][a-z]+)*[.,;:!?")]*(?: |$))*""")

_LETTER = rf"[\p{{Latin}}\p{{Greek}}\p{{Cyrillic}}\p{{Inherited}}\p{{Cf}}{WORD}]"
_EMOJI = r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}]"
# A literal ends at these. Many scripts join their words to a number or to a Latin name.
_GAP = rf"[\s{TAG}[[\p{{L}}\p{{M}}]--{_LETTER}][\p{{P}}--[\p{{ASCII}}§¶‰†‡•\u2032\u2033]]]"
_END = rf"""(?=(?:'s)?[.,;:!?)"']{{0,6}}(?:{_GAP}|{_EMOJI}|\p{{Cf}}|\.\.\.|\Z))"""
_OPERATOR = r"[[*/!^\p{Sm}]--[~|]]{1,3}"
_FUNCTION_WORD = rf"(?i:{'|'.join(sorted(FUNCTION_WORDS))})\b"
_WORD = rf"(?:Ma?c)?(?:(?!\p{{Ll}}\p{{Lu}}){_LETTER})++(?:\(e?s\))?"  # `camelCase` is not one
# A slash joins alternatives, as in `and/or` and `Copy/Paste`. In `origin/main` it makes a path.
_BEFORE_A_SLASH = r"\b(?:\p{Lu}\p{L}+|\d\ \p{L}{4,}|and|he|his|him|on|yes)"
_JOINT = rf"""(?:[")]?-{{1,3}}|[',;)]|(?<={_BEFORE_A_SLASH})/(?=\p{{L}}\p{{L}}))"""
# Initials belong to their name, unlike the letters of `U.S. Senate`.
_INITIALS = rf"(?!U\.|E\.U)(?:\p{{Lu}}\.){{2,3}}\ (?!{_FUNCTION_WORD})\p{{Lu}}\p{{Ll}}++{_END}"
_PROSE = rf"""
    {_GAP} | \.{{2,}}+(?!/) | [("'] | (?:[.,;:!?)]{{1,6}}+|-{{1,3}}+){_END}
  | (?<=[\w)]["'{TAG}]*)[-/](?=\p{{L}}) | (?i:{PREFIXES})-(?=\d) | (?i:[cdjlmnst]|\p{{L}}*qu)'
  | (?<=\p{{L}}\p{{L}}\ )(?<!\b(?i:the|an)\ )&(?=\ \p{{L}}\p{{L}})
  | (?:\p{{L}}\p{{Ll}}?\.){{2,5}}+{_END}  # an abbreviation
  | (?!\p{{L}}\ {_OPERATOR}\ |(?<=\ {_OPERATOR}\ )\p{{L}}\b)  # an operand
    {_WORD}(?:{_JOINT}{_WORD})*+(?:-?{_END}|[,;](?=\d))
"""
# A signed number or a range, with any currency or `%`. A word may follow, as in `18-year-old`.
_SCALE = rf"[\ -]?(?i:{'|'.join(SCALES)})\b"
_QUANTITY = rf"""
    [-+±\u2212\u2013]?(?P<currency>{CURRENCY}\ ?)?{SPACED_NUMBER}
    (?:(?:[-\u2013]|\ [-\u2013]\ )(?:{CURRENCY})?{SPACED_NUMBER})?
    (?(currency)(?:{_SCALE})?|(?:\s?[%\p{{Sc}}](?![\d{WORD}]))?)
    (?:{_END}|(?=[-/]\p{{Ll}}{{3}}|(?:{ENDINGS}|e|er|re|ème)\b))
"""
# The stop of `p.m.` may also end the sentence.
_TIME = rf"""(?:\d[\d:.]*+\ ?[-\u2013]\ ?)?{TIME}
    (?:\.(?!["”)]*+\s*+(?:\Z|(?=\p{{Lu}}){_FUNCTION_WORD})))?"""
# Inside these, a literal goes on over spaces and punctuation.
_GROUP = r"""
    (?P<braces>\{(?:[^{}]{1,300}+|(?&braces)){0,30}+\}) | \[[^\[\]]{0,80}+\]
  | \((?:[^\s()]|(?<=,)\ ){0,80}+\) | (?<==)"[^"]{0,80}+" | :[\w+-]{1,40}+:(?!\w)
  | <[^\w\s=<>-][^<>]{0,80}+> | (?<=\d)\u2013(?=\d) | (?<=\w)\u2019(?=\w\w)
"""
# Emoji, bullets, smileys, and the patterns of a file filter stay where they are.
_SYMBOL = rf"""(?:{_EMOJI}[\u200d\ufe0f\p{{Block=Tags}}]*+)++ | \A[-*+>\#•]++(?=\s)
  | (?:(?<!\S)[:;]-?[()DP]|::)(?!\S) | (?<!\S)\(\*[^()]{{0,300}}+\)"""
# Emphasis, and square brackets around words. Stars may have their partner in another sentence.
# A manual's `*name*` is a literal.
_PAIR = rf"""(?|
    (?<![\w*~])(\*{{1,3}}+|~~|__?(?=\p{{L}}+\ ))(?=[\w"“{WORD}])
    (?!(?<!\*\*|~)(?!{_FUNCTION_WORD})\w++(?<!ly)\*).{{1,300}}?(?<=[^\s*])(\1)(?![\w*])
  | (?<![\w\[\]{WORD}])(\[)(?=[^\[\]]{{0,300}}\p{{Ll}}\p{{Ll}})
    [^\[\]]{{1,300}}+(\](?:\([^\s()]*\))?)
  | \A(\*++)(?=\p{{Lu}}\p{{Ll}}++\ )()
  | ()(?<=(?<![*\w])\p{{L}}{{2,}}|[.!?](?=\*\*))(\*++)(?=[.:!?]?\Z)
)"""
_ITEM = rf"""(?P<symbol>{_SYMBOL}) | (?:(?!{_SYMBOL}|{_INITIALS})(?:{_PROSE}))++
  | (?P<literal>{_TIME}|{_INITIALS})
  | (?P<number>{_QUANTITY}) | (?P<literal>(?:{_GROUP}|\S)+?{_END}(?:(?<=\d'\d\d?)")?)"""
_HAS_A_SIGN = regex.compile(r"[\W_\p{No}]")


def find_literals(outline: str) -> list[tuple[int, int, str]]:
    """Return the start, the end and the subtype of each literal, from left to right."""
    tags = list(_tags(outline)) if any(sign in outline for sign in "*~_[") else []
    characters, items = list(outline), list[tuple[int, int, str]]()
    for start, end, _ in tags:
        characters[start:end] = TAG * (end - start)
    outline = "".join(characters)
    for found in _compiled(_ITEM).finditer(outline):
        if subtype := next((s for s in ("symbol", "number", "literal") if found[s]), None):
            start = found.start()
            if items and _are_one(outline, items[-1], start, found[0], subtype):
                start, subtype = items.pop()[0], "literal"
            items.append((start, found.end(), subtype))
    covered = {at for start, end, _ in items for at in range(start, end)}
    return sorted([*items, *(tag for tag in tags if tag[0] not in covered)])


def _tags(outline: str) -> Iterator[tuple[int, int, str]]:
    taken = set[int]()
    for pair in _compiled(_PAIR).finditer(outline, overlapped=True):
        for (start, end), subtype in ((pair.span(1), "opening"), (pair.span(2), "closing")):
            if start < end and taken.isdisjoint(range(start, end)):
                taken.update(range(start, end))
                yield start, end, subtype


def _are_one(outline: str, last: tuple[int, int, str], start: int, text: str, subtype: str) -> bool:
    """Tell if an item continues the `last` one, as in `x >= 10`, `25 m²` and `-v --force`."""
    if outline[last[1] : start] not in (" ", "\u00a0") or last[2] == "symbol":
        return False
    before = outline[last[0] : last[1]]
    if subtype == "literal" and _HAS_A_SIGN.search(text) and not text[0].isdecimal():
        return True
    return subtype != "symbol" and not any(map(str.isalnum, before.split()[-1]))


@functools.cache
def _compiled(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.VERBOSE | regex.V1)
