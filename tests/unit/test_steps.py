"""The steps that `explain` shows lead from the user's draft to the output, whatever the weights."""

import itertools

import pytest

from fairseq_levt.translation.explanation.report import explain
from fairseq_levt.translation.translator import Translator
from tests.scripted_models import proofreader, scripted
from tests.text_models import text_model

URLS = "https://a.example/x and https://b.example/y"
CASES = [
    (f"See {URLS} now.", "", []),
    ("Then Иван met Пётр.", "", []),
    ("A <b>dog</b> runs 😀.", "", []),
    ("A DOG RUNS TODAY", "", []),
    ("A dog runs.\n\nA <i>man</i> sings. 😀", "", []),
    ("A dog runs.", "", ["Hund"]),
    ("A dog runs.", "Ein Tier rennt.", ["Hund"]),
    (f"See <b>{URLS}</b> 😀.", f"Siehe <b>{URLS}</b> 😀.", []),
]


def spelled(step, without):
    return "".join(span.text for span in step.spans if span.action != without)


@pytest.mark.parametrize("masks", [(), ("urls", "tags")])
@pytest.mark.parametrize(("seed", "ctc"), [(0, True), (1, False)])
def test_each_step_starts_from_the_last_and_the_last_is_the_output(seed, ctc, masks):
    model = text_model(seed=seed, masks=masks, ctc=ctc)
    translator = Translator(model, {"history": True, "max_iterations": 3, "max_length_b": 120})
    for source, draft, terms in CASES:
        report = explain(translator, source, draft, terms)
        texts = [draft, *(step.text for step in report.steps)]
        assert texts[-1] == report.text
        for step, (old, new) in zip(report.steps, itertools.pairwise(texts), strict=True):
            assert spelled(step, "delete") == new != old
            assert spelled(step, "insert").split() == old.split()


def test_every_step_shows_each_span_as_the_user_wrote_it():
    text = f"😀 See teh <b>{URLS}</b> today the Иван is is Пётр."
    report = explain(proofreader(), text, "", [])
    first = text.replace("teh", "the")
    second = first.replace("today", "today,")
    assert [step.text for step in report.steps] == [first, second, second.replace("is is", "is")]
    assert "".join(word.word for word in report.draft_words).replace(" ", "") == text.replace(
        " ", ""
    )


def test_a_term_that_is_added_to_a_draft_has_a_step():
    translator = scripted(settings={"history": True})
    (step,) = explain(translator, "a dog", "der Hund", ["Hut"]).steps
    assert "".join(span.text for span in step.spans if span.action == "insert") == "Hut "
