"""Drafts and terms as text, in several scripts, for any weights and any vocabulary."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.marks import LOCKED
from fairseq_levt.decoding.start import Request, build_start
from fairseq_levt.text.phrases import Words
from fairseq_levt.translation.pipeline.rendering import render
from tests.text_models import VOCABULARIES, text_model, translated

WORDS = "Hund Łódź Hund™ l'objet 😀 小狗 猫 แมว कमीज़ собака كلب ﬁn Mu\u0308he C++ 3.5 %d".split()
SPACES = [" ", " ", "  ", "\u00a0", "\n", " \t", "\u202f", "", ", ", "\u200b "]
texts = st.lists(st.tuples(st.sampled_from(SPACES), st.sampled_from(WORDS)), min_size=1, max_size=6)
texts = st.builds(
    lambda pairs, end: "".join(map("".join, pairs)) + end, texts, st.sampled_from(SPACES)
)
models = st.builds(
    text_model,
    st.sampled_from(VOCABULARIES),
    st.integers(0, 2),
    ctc=st.booleans(),
    learns_terms=st.booleans(),
)


def holds(text, term):
    return any(Words(text).find(Words(term)))


@given(models, texts, st.booleans())
def test_an_unedited_draft_comes_back_byte_for_byte(model, draft, plain):
    assert translated(model, "a", draft, edit_threshold=1.0, plain=plain).text == draft


@given(st.sampled_from(VOCABULARIES), texts)
def test_an_edit_at_the_end_leaves_the_rest_alone(kind, text):
    model = text_model(kind)
    text_encoder = model.preprocessor().target
    draft, more = text_encoder(text), text_encoder("rennt").tokens
    origins = [*range(1, len(draft.tokens) + 1), *[0] * len(more)]
    edited = Hypothesis([*draft.tokens, *more], [], 1, 1, origins=origins)
    body = text.rstrip()
    assert (
        render(edited, model.preprocessor().target, draft, [], [])
        == f"{body} rennt{text[len(body) :]}"
    )


def test_a_line_break_outlives_the_word_after_it():
    model = text_model()
    draft = model.preprocessor().target("Ein\nHund  rennt")
    edited = Hypothesis(
        [draft.tokens[0], draft.tokens[0], draft.tokens[2]], [], 1, 1, origins=[1, 0, 3]
    )
    assert render(edited, model.preprocessor().target, draft, [], []) == "Ein\nEin  rennt"


@given(models, st.none() | texts, st.lists(st.sampled_from(WORDS), max_size=2), st.booleans())
def test_typed_terms_come_out_verbatim(model, draft, terms, plain):
    text = translated(model, "Ein Hund rennt.", draft, terms, plain=plain).text
    assert all(holds(text, term) for term in terms)


@given(models, st.none() | texts, st.sampled_from(WORDS), st.sampled_from(WORDS), st.booleans())
def test_a_glossary_is_obeyed(model, draft, first, second, plain):
    resources = {"glossary": {"Hund": first, "rennt": second}, "strict_glossary": True}
    text = translated(model, "Ein Hund rennt.", draft, resources=resources, plain=plain).text
    assert holds(text, first)
    assert holds(text, second)


@pytest.mark.parametrize("kind", VOCABULARIES)
@pytest.mark.parametrize(
    ("draft", "term"),
    [
        ("l'objet", "objet"),
        ("Kleine Katzen rennen.", "kleine"),
        *((f"Ein {x} rennt.", "Hund") for x in "<b>Hund</b> 'Hund' »Hund« Hund-Wolf Hund™".split()),
        ("Enregistré %d%%", "%d"),
        ("我今天在公园看到一只小狗跑步。", "小狗"),
    ],
)
def test_a_term_that_a_draft_has_is_not_added(kind, draft, term):
    model = text_model(kind)
    assert translated(model, "a", draft, [term], edit_threshold=1.0).text == draft
    resources = {"glossary": {"dog": term}}
    assert translated(model, "a dog", draft, resources=resources, edit_threshold=1.0).text == draft


@pytest.mark.parametrize("draft", ["les chaînes", "une LISTE de Chaîne", "un tableau de chaînes"])
def test_a_draft_may_inflect_reorder_and_choose_a_form(draft):
    model, source = text_model(language="fr"), "a string, a string" + " list" * (len(draft) > 12)
    resources = {"glossary": {"string": "chaîne", "list": ["liste", "tableau"]}}
    assert translated(model, source, draft, resources=resources, edit_threshold=1.0).text == draft


def test_a_strict_glossary_wants_the_very_form():
    resources = {"glossary": {"string": "chaîne"}, "strict_glossary": True}
    model = text_model(language="fr")
    text = translated(
        model, "a string", "les chaînes", resources=resources, edit_threshold=1.0
    ).text
    assert holds(text, "chaîne")


@pytest.mark.parametrize("resources", [{}, {"glossary": {"dog": "猫"}}])
def test_no_space_comes_with_a_term_in_a_script_without_them(resources):
    model, terms = text_model(language="zh"), None if resources else ["猫"]
    text = translated(model, "a dog", "我今天看到小狗。", terms, resources, edit_threshold=1.0).text
    assert "猫" in text
    assert " " not in text


def test_only_the_character_in_bytes_is_locked():
    model = text_model(language="zh")
    draft = model.preprocessor().target("我今天看到猫小狗。")
    start = build_start(
        Request(draft=draft.tokens), (), model.subword_info, None, ordered=True, soft=False
    )
    locked = [token for token, mark in zip(start.tokens, start.marks, strict=True) if mark & LOCKED]
    assert model.target.text(locked) == "猫"
