"""A fuzzy match follows the change of its source, or is given up."""

import re

import pytest

from fairseq_levt.text.sentence_merging import join, merge, split_words
from fairseq_levt.translation.pipeline import match_repair
from fairseq_levt.translation.pipeline.segment import Previous, Segment
from fairseq_levt.translation.translator import Translator
from tests.scripted_models import scripted, word_for_word
from tests.text_models import text_model


def words(text):
    """`word+` is likelier under the new source, and `word-` under the old."""
    plain, marked = re.sub(r"(?<=\w)[+-](?!\w)", "", text), re.findall(r"(\w+)([+-])(?!\w)", text)
    shifts = {word: float(f"{sign}9") for word, sign in marked}
    return split_words(plain, lambda span: shifts.get(plain[span.start : span.stop], 0.0))


@pytest.mark.parametrize(
    ("stored", "old", "new", "expected"),
    [
        (
            "Ce logis est rouge.",
            "La maison est rouge-.",
            "La maison est bleue+.",
            "Ce logis est bleue.",
        ),
        (
            "Ce logis est pourpre-.",
            "La maison est rouge-.",
            "Le foyer est bleu+.",
            "Ce logis est bleu.",
        ),
        (
            "Ce logis est grand.",
            "La maison est grande.",
            "La maison n'est pas+ grande.",
            "Ce logis n'est pas grand.",
        ),
        ("Il ne- pleut pas- ici.", "Il ne pleut pas.", "Il pleut.", "Il pleut."),
        (
            "Ouvrez le dossier (vite).",
            "Ouvrez le fichier (vite).",
            "Ouvrez le fichier bleu+ (vite).",
            "Ouvrez le dossier bleu (vite).",
        ),
        (
            "Part à 9 h du matin-, ce lundi.",
            "Part à 9 h, lundi.",
            "Part à 9 h, lundi.",
            "Part à 9 h, ce lundi.",
        ),
        ("小狗在跑步。", "小狗在跑。", "小猫在跑。", "小猫在跑步。"),
        ("Lire, écrire- vite, trier.", "Lire, écrire-, trier.", "Lire, trier.", "Lire, trier."),
        # The old word stands elsewhere, or the sentences have nothing in common.
        (
            "Rouge est la maison de Luc.",
            "La maison de Luc est rouge-.",
            "La maison de Luc est bleue+.",
            None,
        ),
        ("Défense absolue d'entrer", "N'entrez pas- ici", "Entrez ici", None),
    ],
)
def test_a_merge_changes_only_what_the_source_changed(stored, old, new, expected):
    merges = merge(words(stored), words(old), words(new))
    assert next((join(each.words) for each in merges if each.is_sound), None) == expected


def model(text):
    return word_for_word(text).replace("not", "nicht")


def updated(translator, old, stored, new):
    return translator.translate_segments([Segment(new, previous=Previous(old, stored))])[0].text


@pytest.mark.parametrize(
    ("old", "stored", "new", "expected"),
    [
        (
            "The dog runs today.",
            "Dieser Hund rennt heute.",
            "The dog runs not today.",
            "Dieser Hund rennt nicht heute.",
        ),
        (
            "The dog runs not today.",
            "Dieser Hund rennt nie heute.",
            "The dog runs today.",
            "Dieser Hund rennt heute.",
        ),
        (
            "The black dog runs now.",
            "Der dunkle Hund rennt nun.",
            "The black dog sings now.",
            "Der dunkle Hund singt nun.",
        ),
        ("Open not the file.", "Bitte geschlossen lassen!", "Open the file.", "Öffne der Datei."),
        (
            "The dog runs in Rome.",
            "Der Hund rennt im Rom.",
            "The dog runs in Oslo.",
            "Der Hund rennt im Oslo.",
        ),
        ("the dog runs", "Er läuft", "The dog runs.", "Er läuft."),
        ("The dog runs::", "Er läuft ::", "The dog runs:", "Er läuft :"),
        ("The dog runs.", "Dieser Hund rennt.", "The dog runs?", "Dieser Hund rennt?"),
        (
            "A dog runs. The girl sings today.",
            "Ein Hund  läuft. Das Mädchen singt heute.",
            "A dog runs. The girl reads today.",
            "Ein Hund  läuft. Das Mädchen liest heute.",
        ),
    ],
)
def test_a_model_without_scores_follows_the_change(old, stored, new, expected):
    assert updated(scripted(model), old, stored, new) == expected


@pytest.mark.parametrize(
    "config", [{}, {"ctc": True, "scorer_layers": 1}, {"learns_matches": True}]
)
def test_a_model_that_cannot_read_a_match_translates_afresh(config):
    translator = Translator(text_model(**config), {"max_iterations": 2})
    output = updated(translator, "Do not press it.", "Nicht darauf drücken bitte", "Do press it.")
    assert output == translator.translate(["Do press it."])[0].text


@pytest.mark.parametrize(
    ("shunned", "expected"),
    [
        ("", "Dieser Hund singt nun."),
        ("singt nun", "Dieser Hund singt jetzt."),
        ("Dieser Hund singt", "Der Hund singt jetzt."),
    ],
)
def test_a_scorer_chooses_the_merge_that_keeps_most_and_breaks_nothing(shunned, expected):
    translator = scripted()
    backend, text_of = translator.decoder.backend, translator.preprocessor.target.vocabulary.text

    def scores(tokens):
        is_bad = shunned and shunned in text_of(tokens[:-1])
        return [-50.0 if is_bad else -0.1] * len(tokens)

    backend.has_scorer = True
    backend.score_sentences = lambda sources, sentences: list(map(scores, sentences))
    old, new = "The dog runs now.", "The dog sings now."
    assert updated(translator, old, "Dieser Hund rennt nun.", new) == expected


def test_a_change_that_the_model_misses_does_not_leave_the_old_words():
    translator = scripted(lambda text: "Der Hund rennt.")
    stored = "Der Hund rennt morgens."
    assert (
        updated(translator, "The dog runs early.", stored, "The dog runs late.")
        == "Der Hund rennt."
    )


def test_a_match_that_is_too_long_to_edit_is_not_returned():
    translator = scripted(settings={"max_length_b": 8})
    assert (
        updated(translator, "A dog runs.", "Ein Hund rennt " * 9, "A dog sings.")
        == "Ein Hund singt."
    )


def test_a_merge_that_stutters_is_not_used(monkeypatch):
    stuttering = [(words("Er rennt,, heute."), True), (words("Er rennt, heute."), True)]
    monkeypatch.setattr(match_repair, "merge", lambda *_: stuttering)
    output = updated(scripted(), "The dog sings today.", "Er singt, heute.", "The dog runs today.")
    assert output == "Er rennt, heute."
