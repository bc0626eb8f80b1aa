"""French outputs get no-break spaces, and drafts keep their writer's typography."""

import random

import pytest

from fairseq_levt.text.scoring.metrics import Metrics
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.typography import FrenchTypography, typeset
from tests.networks import SPECIAL
from tests.scripted_models import scripted

MODELS_OWN = "Il dit : « l'eau coûte 12 500 € ; oui ! » Vrai ?"
WRITERS = [
    MODELS_OWN,
    "Il dit~: «~l\u2019eau coûte 12~500~€^; oui^!~» Vrai^?",
    'Il dit: "l\'eau coûte 12 500€; oui!" Vrai?',
    "Il dit : “l\u2019eau coûte 12^500 €; oui!” Vrai?",
]


def spaced(text):
    """Write `~` as a no-break space, and `^` as a narrow one."""
    return text.replace("~", "\u00a0").replace("^", "\u202f")


def french(output, language="fr", **resources):
    return scripted(lambda _: output, language=language, **resources)


@pytest.mark.parametrize(
    "expected",
    [
        "Il dit~: «~l'eau coûte 12~500~€~; oui~!~» Vrai~?!",
        "Soit 5~% de 1~000~000, en 2024 100 fois.",
        "Vrai? Oui: «non», à 16:9 et 5%.",
        "Si a != b, voir std ::max.",
    ],
)
def test_a_space_that_the_model_wrote_beside_a_mark_does_not_break(expected):
    written = expected.replace("~", " ")
    output, _ = typeset(written, "", [], [])
    assert output == spaced(expected)
    metrics = Metrics([[MODELS_OWN]], "13a")
    for metric in (metrics.bleu, metrics.chrf, metrics.ter):
        assert metric([output]).counts.tolist() == metric([written]).counts.tolist()


@pytest.mark.parametrize(("language", "expected"), [("fr_CA", "Oui~?"), ("de", "Oui ?")])
def test_only_french_is_typeset(language, expected):
    assert french("Oui ?", language).translate(["Yes?"])[0].text == spaced(expected)


def test_spans_and_terms_are_not_typeset_but_numbers_are():
    translator = french("lit : 1 250 et 12 300 ?")
    (result,) = translator.translate(["`a ? b` reads: 1,250 and 12 of 300?"])
    assert result.text == spaced("`a ? b` lit~: 1~250 et 12 300~?")
    assert translator.translate(["Note"], terms=[["Note : x"]])[0].text == "Note : x"


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("Il ne impose que une loi de égalité.", "Il n'impose qu'une loi d'égalité."),
        ("Le avis et la option, je y pense.", "L'avis et l'option, j'y pense."),
        ("le onze, la une, le oui, de a à z, le héros, de Oslo, prends-le avec, une aide", None),
    ],
)
def test_a_missed_elision_is_made(written, expected):
    assert french(written).translate(["Some words here."])[0].text == (expected or written)


def test_no_elision_changes_what_the_user_wrote():
    translator = french("Banco de alimentos, de agents")
    assert translator.translate(["Banco de alimentos"])[0].text == "Banco de alimentos, d'agents"
    assert translator.translate(["Agents"], terms=[["de agents"]])[0].text == "de agents"
    typography = translator.preprocessor.target.typography
    text, places = typography.elide("de eux, de agents, de <b>", "de eux", [], [range(22, 25)])
    assert (text, places) == ("de eux, d'agents, de <b>", [range(21, 24)])


def test_a_wrapped_sentence_breaks_no_line_before_a_colon():
    (result,) = french("Un chien : un chat").translate(["The dog and\nthe cat is"])
    assert "\n" in result.text and spaced("chien~:") in result.text


@pytest.mark.parametrize("written", WRITERS)
def test_the_model_reads_every_writer_in_its_own_typography(written):
    vocabulary = Vocabulary([*SPECIAL, *(f"▁{sign}" for sign in "«»:;!?€"), "'", "\u2019"])
    assert FrenchTypography(vocabulary).for_the_model(spaced(written)) == MODELS_OWN


def test_a_model_that_writes_no_spaces_is_shown_none():
    typography = FrenchTypography(Vocabulary([*SPECIAL, "▁a", "\u2019", "'"]))
    assert typography.for_the_model('"L\'eau": oui?') == '"L\u2019eau": oui?'


@pytest.mark.parametrize("written", WRITERS)
def test_an_edit_keeps_and_follows_the_writers_typography(written):
    draft = spaced(written)
    assert typeset(MODELS_OWN, draft, [], [])[0] == draft
    longer = typeset(MODELS_OWN.replace("Vrai", "L'eau ? Vrai"), draft, [], [])[0]
    apostrophe, question = draft[draft.index("eau") - 1], draft.partition("Vrai")[2]
    assert longer == draft.replace("Vrai", f"L{apostrophe}eau{question} Vrai")


def test_a_writers_inconsistent_marks_each_stay():
    draft = spaced("L'un? L\u2019autre^? Le le tiers ?")
    output, _ = typeset("L'un ? L'autre ? Le tiers ?", draft, [], [])
    assert output == draft.replace("Le le", "Le")


def test_a_match_keeps_its_writers_typography(tmp_path):
    (tmp_path / "memory.tsv").write_text("Is it 5 now?\tC\u2019est 5 ici?\n", encoding="utf-8")
    translator = french("", memory=tmp_path / "memory.tsv")
    outputs = translator.translate(["Is it 5 now?", "Is it 6 now?"])
    assert [each.text for each in outputs] == ["C\u2019est 5 ici?", "C\u2019est 6 ici?"]


def test_the_places_of_markup_move_with_the_text():
    generator = random.Random(1)
    for _ in range(300):
        parts = generator.choices([*MODELS_OWN.split(), " ", " ", " ", '"'], k=12)
        before, after = "".join(parts[:6]), "".join(parts[6:])
        place = range(len(before), len(before) + 5)
        draft = spaced(generator.choice(["", *WRITERS]))
        text, (moved,) = typeset(f"{before}<a ?>{after}", draft, [place], [place])
        assert text[moved.start : moved.stop] == "<a ?>"
