"""Turn what a speaker said into a report of it, which Parliament's proceedings never give."""

import random

from cleaning import Pair
from names import Names

# A verb's past and present in English, then its participle and present in French.
VERBS = [
    *[("said", "says", "déclaré", "dit")] * 8,
    *[("explained", "explains", "expliqué", "explique")] * 2,
    *[("added", "adds", "ajouté", "ajoute")] * 2,
    ("claimed", "claims", "affirmé", "affirme"),
    ("wrote", "writes", "écrit", "écrit"),
    ("admitted", "admits", "admis", "admet"),
    ("noted", "notes", "noté", "note"),
    ("stressed", "stresses", "souligné", "souligne"),
    ("recalled", "recalls", "rappelé", "rappelle"),
    ("announced", "announces", "annoncé", "annonce"),
    ("replied", "replies", "répondu", "répond"),
    ("concluded", "concludes", "conclu", "conclut"),
    ("confirmed", "confirms", "confirmé", "confirme"),
]


def table(text: str) -> list[Pair]:
    """The pairs of a text such as `one = un, two = deux`."""
    entries = (" ".join(entry.split()).partition(" = ") for entry in text.split(","))
    return [(english, french) for english, _, french in entries]


SPEAKERS = table("""the police = la police, a spokesman = un porte-parole, a spokeswoman = une
porte-parole, a police spokesman = un porte-parole de la police, the company = l'entreprise, the
mayor = le maire, the judge = le juge, the prosecutor = le procureur, his lawyer = son avocat, her
mother = sa mère, his father = son père, his wife = sa femme, her husband = son mari, a witness = un
témoin, a neighbor = un voisin, a resident = un habitant, the coach = l'entraîneur, the singer = le
chanteur, the actress = l'actrice, the actor = l'acteur, the doctor = le médecin, the governor = le
gouverneur, the senator = le sénateur, the president = le président, the prime minister = le Premier
ministre, the newspaper = le journal, the study = l'étude, an official = un responsable, an analyst
= un analyste, the chief executive = le directeur général, the researcher = le chercheur, the
airline = la compagnie aérienne, the White House = la Maison-Blanche, the sheriff = le shérif, the
player = le joueur, the driver = le conducteur, the teenager = l'adolescent, the owner = le
propriétaire""")
OCCASIONS = table("""on Monday = lundi, on Tuesday = mardi, on Wednesday = mercredi, on Thursday =
jeudi, on Friday = vendredi, on Saturday = samedi, on Sunday = dimanche, Monday = lundi, Tuesday =
mardi, Wednesday = mercredi, Thursday = jeudi, Friday = vendredi, yesterday = hier, last week = la
semaine dernière, last month = le mois dernier, last night = hier soir, in a statement = dans un
communiqué, in an interview = dans une interview, at a news conference = lors d'une conférence de
presse, on Twitter = sur Twitter, on Facebook = sur Facebook, in an email = dans un e-mail, by phone
= par téléphone, earlier this year = plus tôt cette année, after the game = après le match""")
LISTENERS = table("""reporters = aux journalistes, the court = au tribunal, the BBC = à la BBC, CNN
= à CNN, Reuters = à Reuters, AFP = à l'AFP, police = à la police, the newspaper = au journal""")
# A sentence that starts so can follow "that" in lower case.
OPENERS = frozenset("The This These There It They A Many Some Most All No".split())
OUVERTURES = tuple("Le |La |Les |L'|Ce |Cette |Ces |Cela |C'|Il |Ils |Elle |Un |Une ".split("|"))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def speaker(names: Names, draw: random.Random) -> Pair:
    chance = draw.random()
    if chance < 0.35:
        return draw.choice([("he", "il"), ("he", "il"), ("she", "elle")])
    if chance < 0.6:
        return draw.choice(SPEAKERS)
    name = names.person(draw.random() < 0.4)
    if chance < 0.72:
        name = name.split()[1]
    return name, name


def saying(draw: random.Random) -> tuple[str, str, str]:
    """A verb of saying in English, then the French finite verb, and what follows that."""
    past, present, participe, présent = draw.choice(VERBS)
    chance = draw.random()
    if chance < 0.25:
        return present, présent, ""
    if chance < 0.33:
        listener, auditeur = draw.choice(LISTENERS)
        return f"told {listener}", "a", f" déclaré {auditeur}"
    if chance < 0.55:
        occasion, quand = draw.choice(OCCASIONS)
        return f"{past} {occasion}", "a", f" {participe} {quand}"
    return past, "a", f" {participe}"


def reported(english: str, french: str, names: Names, draw: random.Random) -> Pair:
    """A plain statement, as quoted or reported speech. Any other pair comes back as it is."""
    if english[-1] != "." or french[-1] != "." or '"' in english or ". " in english:
        return english, french
    (who, qui), (said, verbe, suite) = speaker(names, draw), saying(draw)
    is_pronoun, chance = who in ("he", "she"), draw.random()
    before, avant = f"{capital(who)} {said}", f"{capital(qui)} {verbe}{suite}"

    if chance < 0.6 and english.split()[0] in OPENERS and french.startswith(OUVERTURES):
        clause, proposition = english[0].lower() + english[1:], french[0].lower() + french[1:]
        if chance < 0.12 and not is_pronoun:
            return f"According to {who}, {clause}", f"Selon {qui}, {proposition}"
        that, que = draw.choice(["that ", ""]), "qu'" if proposition[0] in "ieu" else "que "
        return f"{before} {that}{clause}", f"{avant} {que}{proposition}"

    chance = draw.random()
    if chance < 0.15:
        return f'{before}: "{english}"', f'{avant} : "{french}"'
    if is_pronoun:
        après = f"{verbe}{'-' if verbe[-1] in 'td' else '-t-'}{qui}{suite}"
    else:
        après = f"{verbe}{suite} {qui}"
    after = f"{who} {said}"
    if not is_pronoun and " " not in said and draw.random() < 0.6:
        after = f"{said} {who}"
        if who == qui and draw.random() < 0.2:
            age = draw.randrange(17, 90)
            after, après = f"{after}, {age}", f"{après}, {age} ans"
    if chance < 0.3:
        return f"{english[:-1]}, {after}.", f"{french[:-1]}, {après}."
    end = draw.choice([',"', ',"', '",'])
    return f'"{english[:-1]}{end} {after}.', f'"{french[:-1]}", {après}.'
