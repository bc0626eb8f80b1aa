"""Rewrite pairs in the many ways in which people type, which the proceedings lack."""

import random
import re

from cleaning import Pair
from names import CAPITALISED, Names
from reporting import reported, table

CONTRACTIONS = dict(
    table("""do not = don't, does not = doesn't, did not = didn't, is not = isn't, are not = aren't,
    was not = wasn't, were not = weren't, has not = hasn't, have not = haven't, had not = hadn't,
    cannot = can't, will not = won't, would not = wouldn't, could not = couldn't, should not =
    shouldn't, it is = it's, that is = that's, there is = there's, what is = what's, he is = he's,
    she is = she's, I am = I'm, we are = we're, you are = you're, they are = they're, I will = I'll,
    we will = we'll, you will = you'll, they will = they'll, he will = he'll, I would = I'd, we
    would = we'd, he would = he'd, I have been = I've been, we have been = we've been, they have
    been = they've been, I have never = I've never, we have seen = we've seen, we have had = we've
    had, it has been = it's been, he has been = he's been, let us = let's""")
)
CONTRACTIONS |= {long.capitalize(): short.capitalize() for long, short in CONTRACTIONS.items()}
# English does not contract the last word of a clause.
CONTRACTIBLE = re.compile(rf"\b(?:{'|'.join(CONTRACTIONS)})(?= \w)")
AMERICAN = dict(
    table("""programme = program, centre = center, metre = meter, theatre = theater, defence =
    defense, offence = offense, licence = license, labour = labor, favour = favor, honour = honor,
    colour = color, neighbour = neighbor, behaviour = behavior, harbour = harbor, rumour = rumor,
    travell = travel, cancelled = canceled, per cent = percent, whilst = while, amongst = among,
    towards = toward, learnt = learned, lorry = truck, lorries = trucks, petrol = gasoline, motorway
    = highway, aeroplane = airplane, ageing = aging, tonnes = tons, sceptic = skeptic, mobile phone
    = cell phone, Mr = Mr., Mrs = Ms., Dr = Dr., US = U.S., USA = U.S., UK = U.K., UN = U.N.""")
)
STEMS = "|".join(sorted(AMERICAN, key=len, reverse=True))
BRITISH = re.compile(rf"\b(?:{STEMS})(?=(?:s|ed|ing|ers?|able|hood|al)?\b)")
ISE = re.compile(r"is(?<=\w\w(?:[aeio]l|an|gn|rn|or|ar|ic|im|at|on)is)(?=(?:e[ds]?|ing|ations?)\b)")
MONTHS = "January February March April May June July August September October November December"
DATE = re.compile(rf"([0-9](?<!\w.)[0-9]?) ({MONTHS.replace(' ', '|')})\b( \d{{4}})?")
NUMBER = re.compile(r"[0-9](?<![\w.,].)[0-9]*(?!\w|,\d)")
SUM = re.compile(r"\b(EUR|USD|GBP) (\d(?:[\d,.]*\d)?)( [mb]illion)?")
CURRENCIES = {"EUR": ("€", "euros"), "USD": ("$", "dollars"), "GBP": ("£", "livres")}
SMALL_WORDS = frozenset("a an and as at by for in of on or the to with".split())
FIELDS = ["%s", "%s", "{}", "{name}", "{0}", "%(name)s", "%1$s", "{{ user }}"]
OTHER_SPANS = ["https://example.org/page", "name@example.org", "`name`", "``run()``", "&copy;"]


def contracted(english: str) -> str:
    return CONTRACTIBLE.sub(lambda match: CONTRACTIONS[match[0]], english)


def american(english: str) -> str:
    """The text with American spelling, abbreviations and dates."""
    english = BRITISH.sub(lambda match: AMERICAN[match[0]], english)
    if english.endswith("..") and not english.endswith("..."):
        english = english[:-1]
    english = ISE.sub("iz", english)
    return DATE.sub(lambda date: f"{date[2]} {date[1]}{',' + date[3] if date[3] else ''}", english)


def curled(english: str) -> str:
    """The text with a typographer's apostrophes, quotes and dashes."""
    english = re.sub(r'"([^"]*)"', r"“\1”", english).replace(" - ", " \N{EN DASH} ")
    english = re.sub(r"(?<![^ (])'(?=\w)", "\N{LEFT SINGLE QUOTATION MARK}", english)
    return english.replace("'", "\N{RIGHT SINGLE QUOTATION MARK}")


def renumbered(english: str, french: str, draw: random.Random) -> Pair:
    """The pair with another number for each that stands once on both sides."""
    for number in NUMBER.findall(english):
        value, alone = int(number), re.compile(rf"(?<!\d){number}(?!\d)")
        # Words agree with 0 and 1, and a day must stay a day.
        if value < 2 or len(alone.findall(english)) != 1 or len(alone.findall(french)) != 1:
            continue
        if 1900 <= value <= 2050:
            other = draw.randrange(1900, 2040)
        elif value <= 31:
            other = draw.randrange(2, 29)
        else:
            other = draw.randrange(10 ** (len(number) - 1), 10 ** len(number))
        english, french = alone.sub(str(other), english), alone.sub(str(other), french)
    return english, french


def with_currency_signs(english: str, french: str, draw: random.Random) -> Pair:
    """The pair with `$5 million` for `EUR 5 million`, and often in another currency."""
    codes = [code for code, _, _ in SUM.findall(english)]
    if not codes or any(CURRENCIES[code][1] not in french for code in codes):
        return english, french
    if set(codes) == {"EUR"} and french.count("euros") == len(codes) and "euro" not in english:
        code = draw.choice(["EUR", "USD", "USD", "GBP"])
        if code != "EUR":
            name = CURRENCIES[code][1]
            english = english.replace("EUR ", f"{code} ")
            french = french.replace("d'euros", f"de {name}").replace("euros", name)
    return SUM.sub(lambda sum_: CURRENCIES[sum_[1]][0] + sum_[2] + (sum_[3] or ""), english), french


def heading(english: str, french: str, draw: random.Random) -> Pair:
    """The pair without its final stop, and at times with the English in title case."""
    english, french = english.removesuffix("."), french.removesuffix(".")
    if draw.random() < 0.4:
        words = english.split()
        english = " ".join(w if w in SMALL_WORDS else w[0].upper() + w[1:] for w in words)
    return english, french


def with_spans(english: str, french: str, draw: random.Random) -> Pair:
    """The pair with a field, an address or code in place of a word that both sides have.

    No word gets a pair of tags. Tags around shared words alone would teach the model to copy all
    tagged text. Without examples, decoding hides such tags and places them by alignment.
    """
    words, mots = re.findall(r"\w+", english), re.findall(r"\w+", french)
    for word in dict.fromkeys(CAPITALISED.findall(english) + NUMBER.findall(english)):
        if words.count(word) != 1 or mots.count(word) != 1:
            continue
        # A field has no gender and no first letter for an article to agree with.
        if re.search(rf"(?i)(?:'|\b(?:le|la|les|du|au|en) ){word}\b", french):
            continue
        span = draw.choice(FIELDS if draw.random() < 0.6 or word.isdigit() else OTHER_SPANS)
        english, french = (re.sub(rf"\b{word}\b", span, text) for text in (english, french))
        if draw.random() < 0.5:
            return english, french
    if draw.random() < 0.02:
        return english + "<br/>", french + "<br/>"
    return english, french


def varied(
    english: str, french: str, names: Names | None, draw: random.Random, is_speech: bool
) -> Pair:
    """The pair, with each kind of change made by chance.

    Without `names`, its own names stay. Only speech is reported.
    """
    length, chance = english.count(" ") + 1, draw.random
    if names and "Mr" in english and chance() < 0.5:
        english, french = names.untitled(english, french)
    if names and chance() < 0.6:
        english, french = names.swapped(english, french)
    if chance() < 0.4:
        english, french = renumbered(english, french, draw)
    if ("EUR" in english or "USD" in english or "GBP" in english) and chance() < 0.8:
        english, french = with_currency_signs(english, french, draw)
    if chance() < 0.04:
        english, french = with_spans(english, french, draw)
    elif length <= 12 and chance() < 0.07:
        english, french = heading(english, french, draw)
    elif names and is_speech and 4 <= length <= 25 and chance() < 0.08:
        english, french = reported(english, french, names, draw)

    if chance() < 0.35:
        english = contracted(english)
    if chance() < 0.45:
        english = american(english)
    if "%" in english and chance() < 0.3:
        english = re.sub(r"(?<=\d)%", draw.choice([" percent", " per cent"]), english)
    if '"' in english and "'" not in english and "<" not in english and chance() < 0.15:
        english = english.replace('"', "'")
    if "<" not in english and chance() < 0.25:
        english = curled(english)
    return english, french
