"""The rules by which the recipe for en-fr samples, cleans, ranks and varies its text."""

import random
import re
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "examples/en-fr"))

import cleaning
import pairs
import ranking
import reporting
import sample
import sources
import varying
from names import Names

SEEDS = range(40)
CORPUS = [
    ("I thank Mr Brok and Mrs Aaltonen.", "Je remercie M. Brok et Mme Aaltonen."),
    ("They left Hasselt for London.", "Ils ont quitté Hasselt pour Londres."),
]


@pytest.mark.parametrize(
    ("raw", "tidied"),
    [
        (
            ("in writing. - (DE) However , it' s here.", "par écrit. - Mais , l' Union est là."),
            ("However, it's here.", "Mais, l'Union est là."),
        ),
        (
            ("Is it ' fair' ?", "Est-ce «\xa0juste\xa0»?"),
            ('Is it "fair"?', 'Est-ce "juste" ?'),
        ),
        (
            ("The states' 150 000 voters: 2.5 %", "Les 150.000 électeurs des Etats: 2,5%"),
            ("The states' 150,000 voters: 2.5%", "Les 150 000 électeurs des États : 2,5 %"),
        ),
        (("-5 at 10:30", "-5 à 10:30"), ("-5 at 10:30", "-5 à 10:30")),
    ],
)
def test_tidying(raw: cleaning.Pair, tidied: cleaning.Pair) -> None:
    assert cleaning.tidy(*raw) == tidied


@pytest.mark.parametrize(
    ("english", "french", "fault"),
    [
        ("He paid 1,500 euros.", "Il a payé 1 500 euros.", None),
        ("Save", "Enregistrer", None),
        ("word " * 51, "mots " * 51, "length"),
        ("Yes.", "Nous en reparlerons demain matin.", "ratio"),
        ("It is the end of it.", "This is the end of it.", "language"),
        ("(The sitting was closed)", "(La séance est levée)", "boilerplate"),
        ("He paid 15 euros.", "Il a payé 50 euros.", "numbers"),
        ("Did he pay?", "Il a payé.", "punctuation"),
        ("He came and paid.", "Il est venu. Il a payé.", "sentences"),
    ],
)
def test_faults(english: str, french: str, fault: str | None) -> None:
    assert cleaning.fault(english, french) == fault


def test_new_words_rank_above_words_already_chosen() -> None:
    sentences = ["one two three four"] * 30 + ["five six seven eight"] * 30
    order = ranking.ranked(sentences)
    assert sorted(order) == list(range(60))
    assert sum(index < 30 for index in order[:10]) == 5


def test_a_story_ranks_above_procedure() -> None:
    assert ranking.ranked(["the rapporteur thanks us", "the woman thanks us"]) == [1, 0]


def test_names_change_alike_on_both_sides_and_translated_ones_stay() -> None:
    names = Names(CORPUS, random.Random(1))
    found = set()
    for _ in SEEDS:
        english, french = names.swapped("From Aaltonen to London.", "D'Aaltonen à Londres.")
        name = english.split()[1]
        assert (english, french) == (f"From {name} to London.", f"D'{name} à Londres.")
        assert name[0] in "AEIOU"
        found.add(name)
    assert len(found) > 5


def test_a_title_gives_way_to_a_first_name() -> None:
    english, french = Names(CORPUS, random.Random(1)).untitled("Ask Mr Brok", "Voyez M. Brok")
    assert re.fullmatch(r"Ask \w{3,} \w+", english)
    assert english.split()[1:] == french.split()[1:]


def test_numbers_change_alike_and_dates_stay_possible() -> None:
    days = set()
    for seed in SEEDS:
        pair = varying.renumbered("1 vote, 30 May 1999", "1 voix, 30 mai 1999", random.Random(seed))
        english, french = (list(map(int, re.findall(r"\d+", side))) for side in pair)
        assert english == french
        assert english[0] == 1 and 2 <= english[1] <= 28 and 1900 <= english[2] < 2040
        days.add(english[1])
    assert len(days) > 5


def test_a_currency_changes_on_both_sides() -> None:
    pair = "EUR 5 million", "5 millions d'euros"
    assert {varying.with_currency_signs(*pair, random.Random(seed)) for seed in SEEDS} == {
        ("€5 million", "5 millions d'euros"),
        ("$5 million", "5 millions de dollars"),
        ("£5 million", "5 millions de livres"),
    }


def test_other_ways_to_write_english() -> None:
    assert varying.contracted("I am sure it is not as it is.") == "I'm sure it's not as it is."
    assert (
        varying.american("Mrs Roe promised to organise programmes on 5 May 2004 in the US.")
        == "Ms. Roe promised to organize programs on May 5, 2004 in the U.S."
    )
    assert varying.curled("\"It's 'so'\"") == "“It\u2019s \u2018so\u2019”"


def test_spans_are_the_same_on_both_sides() -> None:
    spans = set()
    for seed in SEEDS:
        english, french = varying.with_spans("See Brok now", "Voir Brok ici", random.Random(seed))
        assert english.replace("See", "Voir").replace("now", "ici") == french
        spans.add(english)
    assert len(spans) > 8


def test_reported_speech_is_french() -> None:
    draw = random.Random(1)
    names = Names(CORPUS, draw)
    found = [reporting.reported("It works.", "Il marche.", names, draw) for _ in range(3000)]
    assert ('"It works," he said.', '"Il marche", a-t-il déclaré.') in found
    assert ('"It works," she says.', '"Il marche", dit-elle.') in found
    assert ("He said that it works.", "Il a déclaré qu'il marche.") in found
    assert reporting.reported("Why?", "Pourquoi ?", names, draw) == ("Why?", "Pourquoi ?")


def test_only_whole_and_sound_sentences_are_sampled():
    text = "It rained.  We don\u2019t mind.\nSEE MORE\nGo to www.example.org now.\nHe then said"
    assert list(sample.sentences(text)) == ["It rained.", "We don't mind."]
    assert not sample.is_sound("very good and very good and very good and so on")


def test_the_teacher_reads_only_prose_that_it_can_spell(tmp_path):
    english = [
        "It\u2019s here.",
        "Open file",
        "Saves the file.",
        "Click on the <b>Save</b> button to go on.",
        "We thank Mr Wałęsa for having come here today.",
    ]
    for side in ("en", "fr"):
        (tmp_path / f"shard.{side}").write_text("\n".join(english), "utf-8")
    rows = sources.real_rows(tmp_path / "shard", labels={"Saves the file."})
    assert [row.for_teacher for row in rows] == ["It's here.", "", "", "", ""]


@pytest.mark.parametrize(
    ("source", "real", "translation", "expected"),
    [
        ("Is it so?", "Vraiment ?", "Est-ce ainsi?", "Est-ce ainsi ?"),
        (
            "He paid 25 euros.",
            "Il a versé 25 euros.",
            "Il a payé 52 euros.",
            "Il a versé 25 euros.",
        ),
        ('A "work"', 'Une "œuvre"', "", "Une « œuvre »"),
        ('"Yes," he said.', "Oui.", '"Oui", a-t-il dit.', "« Oui », a-t-il dit."),
        ('"We will win.', "Oui.", '"Nous gagnerons.', "« Nous gagnerons."),
    ],
)
def test_a_real_translation_stands_in_for_a_bad_one(source, real, translation, expected):
    assert pairs.pair_of(source, real, translation, random.Random(1)) == (source, expected)


def test_a_sampled_sentence_with_a_bad_translation_is_dropped():
    draw = random.Random(1)
    assert pairs.pair_of("That is not true.", "", "Das ist nicht wahr.", draw) == "language"
    assert pairs.pair_of("A work.", "", "", draw) == "no translation"
