"""N-best lists, word alignments and word confidences, from Python and from `translate --json`."""

import dataclasses
import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.translation.pipeline.nbest import best_combinations
from fairseq_levt.translation.pipeline.resources import Resources
from fairseq_levt.translation.pipeline.sentence import Outcome
from fairseq_levt.translation.translator import Translator
from tests.commands import EXPORTED, STORED, STORED_PRETRAINED, levt
from tests.text_models import VOCABULARIES, text_model

FIRST_PASS = EXPORTED / "first_pass"
SOURCE = "two hundred forty seven"
ALL = {"alignments": True, "confidences": True}


def load(folder=FIRST_PASS, **settings):
    return fairseq_levt.load(folder, device="cpu", **settings)


@pytest.mark.parametrize("given", [{}, {"terms": [["neun"]]}])
@pytest.mark.parametrize("name", ["first_pass", "model"])
def test_an_nbest_list_starts_with_the_usual_result(name, given):
    model = load(EXPORTED / name, beam=8, max_iterations=1)
    (usual,), (found,) = (model.translate([SOURCE], **given, nbest=n) for n in (None, 3))
    assert found.nbest[0] == usual == dataclasses.replace(found, nbest=None)
    texts, scores = [each.text for each in found.nbest], [each.score for each in found.nbest]
    assert 2 <= len(set(texts)) == len(texts) <= 3
    assert scores == sorted(scores, reverse=True)
    assert all("neun" in text for text in texts) or not given


def test_a_paragraphs_list_combines_the_candidates_of_its_sentences():
    def outcomes(*candidates):
        return [Outcome(Hypothesis([4] * len(t), [], 0, 0, score=s), t) for t, s in candidates]

    first = outcomes(("a", -1), ("a", -1.1), ("b", -2), ("", -9))
    second = outcomes(("xyz", -1), ("w", -1.5))
    found = best_combinations([first, second], 9)
    assert [(score, [each.text for each in chosen]) for score, chosen in found] == [
        (-1.0, ["a", "xyz"]),
        (-1.25, ["b", "xyz"]),
        (-1.375, ["a", "w"]),
        (-1.625, ["b", "w"]),
    ]


def test_alignments_follow_the_meaning_and_not_the_order():
    (found,) = load().translate([SOURCE], alignments=True)
    assert found.text == "zwei hundert sieben und vierzig"
    links = {link.target_word: link.source_word for link in found.alignments}
    expected = {"zwei": "two", "hundert": "hundred", "sieben": "seven", "vierzig": "forty"}
    assert expected.items() <= links.items()
    assert found.confidences is None


@pytest.mark.parametrize("name", ["first_pass", "model"])
def test_a_wrong_word_has_the_lowest_confidence(name):
    model = load(EXPORTED / name, edit_threshold=1)
    (found,) = model.translate([SOURCE], ["zwei hundert drei und vierzig"], confidences=True)
    wrong, *others = sorted(found.confidences, key=lambda each: each.probability)
    assert wrong.word == "drei"
    assert wrong.probability < 0.1 < 0.5 < others[-1].probability


PARTS = [" ", "Ein Hund", " rennt. ", "<b>", "</b>", "%s", "12", "小狗。", "é", "\n", "l'objet"]


@given(
    source=st.lists(st.sampled_from(PARTS), max_size=8).map("".join),
    kind=st.sampled_from(VOCABULARIES),
    masks=st.sampled_from([(), ("tags", "fields")]),
    ctc=st.booleans(),
)
def test_offsets_hold_whatever_the_text(source, kind, masks, ctc):
    model = text_model(kind, masks=masks, ctc=ctc, learns_terms=True)
    resources = Resources(protect="all", glossary={"Hund": "dog"})
    settings = {"max_iterations": 1, "max_length_b": 60, "beam_size": 2}
    translator = Translator(model, settings, resources, splits_sentences=True)
    (result,) = translator.translate([source], nbest=2, **ALL)
    for each in result.nbest:
        for link in each.alignments:
            assert source[link.source_start : link.source_end] == link.source_word
            assert each.text[link.target_start : link.target_end] == link.target_word
            assert 0 < link.probability <= 1
        assert all(each.text[c.start : c.end] == c.word for c in each.confidences)
        assert all(0 <= c.probability <= 1 for c in each.confidences)
        if kind == "bytes":  # The others cannot spell every character.
            words = "".join(c.word for c in each.confidences)
            assert "".join(words.split()) == "".join(each.text.split())
        copied = [link for link in each.alignments if link.target_word == "<b>"]
        assert [link.source_word for link in copied] == ["<b>"] * source.count("<b>")


def test_the_pretrained_editor_gives_them_too():
    model = load(STORED_PRETRAINED / "exported", edit_threshold=1)
    (found,) = model.translate(["twelve"], ["zwölf"], **ALL)
    assert [(link.source_word, link.target_word) for link in found.alignments] == [
        ("twelve", "zwölf")
    ]
    assert [each.word for each in found.confidences] == ["zwölf"]


def test_they_cost_no_call_unless_they_are_asked_for(monkeypatch):
    model = load(beam=4)
    engine = model.decoder.backend.engine
    monkeypatch.setattr(model.decoder.backend, "engine", spy := mock.Mock(wraps=engine))
    (found,) = model.translate([SOURCE])
    assert (found.nbest, found.alignments, found.confidences) == (None, None, None)
    (call,) = spy.call_args_list
    assert (call.args, call.kwargs["starts"][0].candidates) == (("refine",), 1)


def test_the_command_prints_what_python_returns():
    command = f"translate {FIRST_PASS} --cpu --json --beam 4"
    plain, full = (
        json.loads(levt(f"{command} {flags}", SOURCE.encode()))
        for flags in ("", "--nbest 2 --alignments --confidences")
    )
    assert list(plain) == ["text", "score", "steps", "cut"]
    (expected,) = map(dataclasses.asdict, load(beam=4).translate([SOURCE], nbest=2, **ALL))
    assert full["nbest"][0] == {key: value for key, value in full.items() if key != "nbest"}
    assert [each["text"] for each in full["nbest"]] == [each["text"] for each in expected["nbest"]]
    assert (full["alignments"], full["confidences"]) == (
        expected["alignments"],
        expected["confidences"],
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"{FIRST_PASS} --alignments", "--alignments needs --json"),
        (f"{FIRST_PASS} --json --nbest 2", "--nbest 2 needs a search; add --beam 2"),
        (f"{STORED}/insertion.pt --data {STORED}/data --json --confidences", "does not apply to"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(LevtError, match=message):
        levt(f"translate {arguments} --cpu")


@pytest.mark.parametrize("nbest", [0, 1.5, True])
def test_nbest_is_a_positive_whole_number(nbest):
    with pytest.raises(LevtError, match="give a whole number"):
        load(beam=2).translate([SOURCE], nbest=nbest)
