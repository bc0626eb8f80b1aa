"""Changes the meaning of one side of an English and French pair, by a single word or negation."""

import random
import re
from collections.abc import Callable
from typing import NamedTuple


def _entries(text: str) -> list[tuple[str, list[str]]]:
    """Parse entries such as `city:ville/cité`: an English word, and French words for it."""
    pairs = (entry.split(":") for entry in text.split())
    return [(english, french.split("/")) for english, french in pairs]


# The nouns of a group agree in gender, number and elision, so a swap leaves the grammar right.
_NOUNS = [
    _entries(group)
    for group in (
        "world:monde country:pays project:projet problem:problème president:président "
        "market:marché role:rôle group:groupe system:système government:gouvernement vote:vote "
        "work:travail/emploi day:jour/journée book:livre/ouvrage museum:musée price:prix "
        "report:rapport cancer:cancer film:film father:père doctor:médecin/docteur risk:risque",
        "city:ville/cité week:semaine region:région question:question company:société/entreprise "
        "language:langue population:population house:maison police:police war:guerre "
        "pressure:pression family:famille solution:solution law:loi life:vie woman:femme "
        "night:nuit music:musique car:voiture road:route crisis:crise decision:décision",
        "countries:pays problems:problèmes rights:droits parties:partis services:services "
        "members:membres workers:travailleurs/ouvriers days:jours markets:marchés "
        "results:résultats patients:patients citizens:citoyens products:produits",
        "roads:routes laws:lois women:femmes cities:villes streets:rues weeks:semaines "
        "questions:questions conditions:conditions families:familles cars:voitures",
        "year:année/an history:histoire industry:industrie idea:idée school:école water:eau "
        "army:armée economy:économie organization:organisation",
    )
]
_ANTONYMS = [
    _entries(pair)
    for pair in (
        "more:plus/davantage less:moins; before:avant after:après; with:avec without:sans; "
        "first:premier last:dernier; first:première last:dernière; good:bon bad:mauvais; "
        "good:bonne bad:mauvaise; large:grand/gros small:petit; large:grande/grosse small:petite; "
        "big:grand/gros small:petit; big:grande/grosse small:petite; "
        "large:grands/gros small:petits; large:grandes/grosses small:petites; "
        "new:nouveau/nouvel old:vieux/ancien; new:nouvelle old:vieille/ancienne; "
        "new:nouveaux old:vieux/anciens; new:nouvelles old:vieilles/anciennes; "
        "easy:facile difficult:difficile; possible:possible impossible:impossible; "
        "often:souvent rarely:rarement; best:meilleur worst:pire; best:meilleure worst:pire; "
        "high:élevé/haut low:faible/bas; long:long short:court; long:longue short:courte; "
        "increase:augmentation/hausse decrease:diminution/baisse; won:gagné/remporté lost:perdu; "
        "rich:riches poor:pauvres; north:nord south:sud; public:public private:privé; "
        "early:tôt late:tard; strong:fort weak:faible; strong:forte weak:faible; "
        "buy:acheter sell:vendre; open:ouvert closed:fermé; positive:positif negative:négatif"
    ).split("; ")
]
_NUMBERS = _entries("two:deux/2 three:trois/3 four:quatre/4 five:cinq/5 six:six/6 ten:dix/10")
_DIGITS = r"(?<![\d.,:/-])(?<!\d\s)\b\d{2,4}\b(?![.,:/\s-]\d)"

_FRENCH_VERBS = "est|sont|était|étaient|sera|seront|ont|avait|peut|peuvent|doit|doivent"
_FRENCH_NOT = r"\b(?:ne\b|n['\u2019])"
_FRENCH_NEGATIVE = r"\b(?:pas|jamais|rien|aucune?|guère|non)\b"
_ENGLISH_VERBS = "is|are|was|were|will|would|should|could|must"
_ENGLISH_NEGATIVE = r"(?i)\b(?:not|no|never|nothing|none|nobody|neither|nor|cannot)\b|n't"


class Corruption(NamedTuple):
    """A text with one change, and how to tell its translations apart.

    The patterns count French words. `right` is what the unchanged pair says, `wrong` what the
    changed text says. A negation has only one of them, since its opposite has no word.
    """

    text: str
    right: str | None
    wrong: str | None


def _words(*words: str) -> str:
    return rf"(?i)(?<![\w-])(?:{'|'.join(words)})(?![\w-])"


def count(pattern: str | None, text: str) -> int:
    return len(re.findall(pattern, text)) if pattern else 0


def _swap(groups: list, source: str, reference: str, *, in_source: bool) -> list[Corruption]:
    """List the swaps of a word that both sides have once, for one that neither has."""
    swaps = []
    for group in groups:
        for english, french in group:
            right = _words(*french)
            is_once = count(_words(english), source) == count(right, reference) == 1
            if not (is_once and count(f"(?<!\\w){french[0]}(?!\\w)", reference) == 1):
                continue
            for other, its_french in group:
                wrong = _words(*its_french)
                if count(_words(other), source) or count(wrong, reference):
                    continue
                text = re.sub(right, its_french[0], reference)
                if in_source:
                    text = re.sub(rf"\b{english}\b", other, source)
                    text = re.sub(rf"\b([Aa])n? (?={other}\b)", _article(other), text)
                swaps += [Corruption(text, right, wrong)] * (text != source)
    return swaps


def _article(word: str) -> str:
    return r"\1n " if word[0] in "aeiou" else r"\1 "


def _digits(source: str, reference: str) -> list[Corruption]:
    return [
        Corruption(re.sub(_words(number), other, reference), _words(number), _words(other))
        for number in re.findall(_DIGITS, reference)
        if count(_words(number), source) == count(_words(number), reference) == 1
        for other in (number[:-1] + str((int(number[-1]) + step) % 10) for step in (3, 6))
        if other not in source + reference
    ]


def _is_affirmative(source: str, reference: str) -> bool:
    in_french = count(f"(?i){_FRENCH_NOT}|{_FRENCH_NEGATIVE}", reference)
    return not (in_french or count(_ENGLISH_NEGATIVE, source))


def _has_one_negation(source: str, reference: str) -> bool:
    in_french = (count(f"(?i){each}", reference) for each in (_FRENCH_NOT, _FRENCH_NEGATIVE))
    return {count(_ENGLISH_NEGATIVE, source), *in_french} == {1}


# A whole negation has both of its words. What is left of one that was removed has either.
WHOLE_NEGATION = rf"(?i){_FRENCH_NOT}[^.,;:]*?(?:{_FRENCH_NEGATIVE}|\bplus\b)"
ANY_NEGATION = rf"(?i){_FRENCH_NOT}|\bpas\b"


def _negate_french(source: str, reference: str) -> list[Corruption]:
    # After a pronoun that elides or precedes the verb, `ne` would stand elsewhere.
    pattern = rf"(?<=\w )(?<!\b[lsmt]e )(?<!\b(?:les|lui) )(?<!\ben )(?<!\by )({_FRENCH_VERBS}) "
    found = list(re.finditer(pattern, reference)) if _is_affirmative(source, reference) else []
    texts = (
        f"{reference[: verb.start()]}{ne}{verb[0]}pas {reference[verb.end() :]}"
        for verb in found
        for ne in ["n'" if verb[0][0] in "aeéo" else "ne "]
    )
    return [Corruption(text, None, ANY_NEGATION) for text in texts]


def _affirm_french(source: str, reference: str) -> list[Corruption]:
    pattern = r"\b(?:ne |n['\u2019])((?:\w+[ '\u2019])?\w+) pas\b"
    pattern += r"(?! d[e'\u2019]\b| encore| non| seulement)"
    text = re.sub(pattern, r"\1", reference)
    text = re.sub(r"\b([CcJj])e (?=[aeéo])", r"\1'", text) if text != reference else text
    is_usable = text != reference and _has_one_negation(source, reference)
    return [Corruption(text, WHOLE_NEGATION, None)] * is_usable


def _negate_english(source: str, reference: str) -> list[Corruption]:
    verbs = re.finditer(rf"(?<=\w )(?:{_ENGLISH_VERBS}) (?=[a-z])", source)
    is_usable = _is_affirmative(source, reference) and "?" not in source
    texts = (f"{source[: verb.end()]}not {source[verb.end() :]}" for verb in verbs if is_usable)
    return [Corruption(text, None, WHOLE_NEGATION) for text in texts]


def _affirm_english(source: str, reference: str) -> list[Corruption]:
    pattern = rf"\b({_ENGLISH_VERBS}|do|does|did|has|have)(?: not|n't)\b(?! only| yet| even)"
    text = re.sub(pattern, r"\1", source)
    is_usable = text != source and "?" not in source and _has_one_negation(source, reference)
    return [Corruption(text, ANY_NEGATION, None)] * is_usable


Corrupter = Callable[[str, str], list[Corruption]]
OF_REFERENCES: dict[str, Corrupter] = {
    "noun": lambda *pair: _swap(_NOUNS, *pair, in_source=False),
    "number in digits": _digits,
    "number in words": lambda *pair: _swap([_NUMBERS], *pair, in_source=False),
    "negation added": _negate_french,
    "negation removed": _affirm_french,
    "antonym": lambda *pair: _swap(_ANTONYMS, *pair, in_source=False),
}
OF_SOURCES: dict[str, Corrupter] = {
    "negation added": _negate_english,
    "negation removed": _affirm_english,
    "antonym": lambda *pair: _swap(_ANTONYMS, *pair, in_source=True),
}


def corrupt(
    corrupter: Corrupter, pairs: list[tuple[str, str]], wanted: int, seed: int
) -> list[tuple[str, str, Corruption]]:
    """Return at most `wanted` of the pairs, each with one corruption."""
    draw, cases = random.Random(seed), []
    for pair in draw.sample(pairs, len(pairs)):
        if len(cases) < wanted and (choices := corrupter(*pair)):
            cases.append((*pair, draw.choice(choices)))
    return cases
