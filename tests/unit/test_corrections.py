"""Differences as edits of whole words, and a proofreader's suggestions."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_levt import LevtError
from fairseq_levt.text.corrections import apply_corrections, find_corrections
from tests.scripted_models import proofreader, scripted

WORDS = st.lists(st.sampled_from([*"a b c , . it's it".split(), " ", " ", " ", "\n", "🙂"])).map(
    "".join
)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("He go home.", "He goes home.", [("go", "goes")]),
        ("i dont agree.", "I don't agree.", [("i dont", "I don't")]),
        ("The dog's bark.", "The dogs bark.", [("dog's", "dogs")]),
        ("He don\u2019t.", "He doesn\u2019t.", [("don\u2019t", "doesn\u2019t")]),
        ("However we go.", "However, we go.", [("However", "However,")]),
        ("He is man.", "He is a man.", [("is ", "is a ")]),
        ("Man runs.", "A Man runs.", [("Man", "A Man")]),
        ("It is is so.", "It is so.", [("is ", "")]),
        ("Yes , no.", "Yes, no.", [("Yes ", "Yes")]),
        ("alot of teh", "a lot of the", [("alot", "a lot"), ("teh", "the")]),
    ],
)
def test_edits_are_whole_words(old, new, expected):
    assert [(old[start:end], text) for start, end, text in find_corrections(old, new)] == expected


@given(old=WORDS, new=WORDS)
def test_applying_the_corrections_gives_the_new_text(old, new):
    corrections = find_corrections(old, new)
    assert apply_corrections(old, corrections) == new
    assert all(first.end <= second.start for first, second in itertools.pairwise(corrections))


def test_protected_text_is_never_part_of_an_edit():
    assert find_corrections("<b>So</b> we", "<b>So</b>, we", [range(3), range(5, 9)]) == [
        (9, 12, ", we")
    ]
    assert find_corrections("a b c", "a x c", [range(2, 3)]) == []


def test_each_suggestion_has_its_place_and_its_own_probability():
    text = "🙂 Now teh dogs runs.  See teh\nman.\n\nAnd today teh hat is is black."
    (found,) = proofreader().check([text])
    assert [(s.original, s.replacement, s.probability) for s in found] == [
        ("teh", "the", 0.8),
        ("runs", "run", 0.9),
        ("teh", "the", 0.8),
        (" teh", ", the", 0.7),
        (" is", "", 0.6),
    ]
    assert all(text[s.start : s.end] == s.original for s in found)


def test_ignored_words_stay_in_any_inflection():
    model, text = proofreader(), "See teh dogs runs today the man."
    assert len(model.check([text])[0]) == 3
    kept = model.check([text], ignore=["Run", "today"])[0]
    assert [s.replacement for s in kept] == ["the", "today,"]


def test_what_cannot_be_checked_is_refused():
    assert proofreader().check(["", " \n"]) == [[], []]
    for texts, options, message in [
        ("text", {}, "one string"),
        (["a"], {"ignore": "a"}, "one string"),
        (["a", None], {}, "Sentence 2 .* NoneType"),
        (["a", "dog " * 300], {}, "Sentence 2 is refused"),
    ]:
        with pytest.raises(LevtError, match=message):
            proofreader().check(texts, **options)
    with pytest.raises(LevtError, match="cannot proofread"):
        scripted().check(["a"])
