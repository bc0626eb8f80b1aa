"""Bring a pair to one way of writing, or say why it is of no use."""

import re

Pair = tuple[str, str]

PLAIN = {
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "\N{LEFT SINGLE QUOTATION MARK}": "'",
    "\N{EN DASH}": "-",
    "\N{EM DASH}": " - ",
    "\N{NON-BREAKING HYPHEN}": "-",
    "\N{SOFT HYPHEN}": "",
    "\N{MASCULINE ORDINAL INDICATOR}": "°",
    "…": "...",
} | dict.fromkeys("«»“”„", '"')
FANCY = re.compile(f"[{''.join(PLAIN)}]")
# What is left of a speaker's introduction, such as "in writing. - (DE) ".
LEAD = re.compile(
    r"(?:[-.,:] ?(?!\d)|\([A-Z]{2}\) ?|(?:in writing|par écrit|rapporteure?|author|auteur)\b ?[.,] "
    r"|(?:on behalf of the|au nom du groupe) [^.]{2,30}\. )+"
)
LOOSE_MARK = re.compile(r" (?:(?=[,)]|\.(?![.\w]))|(?<=\( ))")
ELISION = re.compile(r"(?i)\b([cdjlmnst]|\w*qu|aujourd) ?' ")
CLITIC = re.compile(r"(?<=\w) ?' (?=(?:s|t|ll|re|ve|m|d|clock)\b)")
SINGLE_QUOTES = re.compile(r"(?<![\w'])'((?:[^']|(?<=\w)'(?=\w))+)'(?!\w)")
QUOTATION = re.compile(r'" ?([^"]*?) ?"')
HIGH_MARK = re.compile(r"[?!:;%](?<=[^ ?!].)(?=[?!]*(?:[ \").,]|$))")
THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?:[ .,]\d{3})+(?!\d)")
DIGITS = re.compile("[0-9][0-9]*")  # Several times faster than \d+.
# Signs of lost words, broken characters, and the numbers of documents.
DEBRIS = re.compile(r"\ufffd|,[,.]|\(\)|-(?<=[A-C]\d-)\d|/\d{4}\(|\(\d{4}\) ?\d|\. [-,] ")
SENTENCE_END = re.compile(r"[.?!](?<=[a-zé]{2}.) [A-ZÀÉ]")
ENGLISH_WORDS = frozenset("the and of is that to with this we".split())
FRENCH_WORDS = frozenset("le la les et des est que une nous du".split())


def plain(text: str) -> str:
    """The text with straight quotes, single spaces, and nothing of the speaker's introduction."""
    if not text.isascii():
        text = FANCY.sub(lambda match: PLAIN[match[0]], text)
    text = " ".join(text.split())
    if lead := LEAD.match(text):
        text = text[lead.end() :]
    if " ," in text or " ." in text or "( " in text or " )" in text:
        text = LOOSE_MARK.sub("", text)
    return text


def grouped(text: str, separator: str) -> str:
    """The text with `separator` between the thousands of its numbers."""
    return THOUSANDS.sub(lambda match: re.sub("[ .,]", separator, match[0]), text)


def tidy_english(text: str) -> str:
    text = plain(text)
    if "'" in text:
        text = SINGLE_QUOTES.sub(r'"\1"', CLITIC.sub("'", text))
    if '"' in text:
        text = QUOTATION.sub(r'"\1"', text)
    return text.replace(" ?", "?").replace(" !", "!").replace(" :", ":").replace(" ;", ";")


def tidy_french(text: str) -> str:
    """The text with straight apostrophes and quotes, and an ordinary space before `?!:;%`."""
    text = plain(text)
    if "' " in text:
        text = ELISION.sub(r"\1'", text)
    if '"' in text:
        text = QUOTATION.sub(r'"\1"', text)
    text = HIGH_MARK.sub(r" \g<0>", text)
    return text.replace("Etat", "État").replace("oeu", "œu")


def tidy(english: str, french: str) -> Pair:
    english, french = tidy_english(english), tidy_french(french)
    if DIGITS.search(english):
        return grouped(english, ",").replace(" %", "%"), grouped(french, " ")
    return english, french


def fault(english: str, french: str, max_words: int = 50) -> str | None:
    """Why a tidied pair should be left out, if it should."""
    words, mots = english.split(), french.split()
    if not 0 < len(words) <= max_words or not 0 < len(mots) <= max_words * 1.2:
        return "length"
    # The ten letters of slack spare short labels, whose ratio says little.
    if not 0.8 < (len(french) + 10) / (len(english) + 10) < 1.6:
        return "ratio"
    if english == french or len(ENGLISH_WORDS.intersection(mots)) > 1:
        return "language"
    if len(FRENCH_WORDS.intersection(words)) > 1:
        return "language"
    if english[0] == "(" or french[0] == "(" or DEBRIS.search(english):
        return "boilerplate"
    if sorted(DIGITS.findall(english)) != sorted(DIGITS.findall(french)):
        return "numbers"
    for mark in '"?()':
        if english.count(mark) != french.count(mark):
            return "punctuation"
    if english.count('"') % 2 or "\ufffd" in french or english[0].isupper() != french[0].isupper():
        return "punctuation"
    if (english[-1] in ".!") != (french[-1] in ".!") and english[-1] != '"':
        return "punctuation"
    if len(SENTENCE_END.findall(english)) != len(SENTENCE_END.findall(french)):
        return "sentences"
    return None
