import pytest

from fairseq_levt import LevtError
from fairseq_levt.files.corpus import Corpus
from fairseq_levt.text.scoring.edit_score import score_edits, word_edits

M2 = """\
S She go to a school yesterday
A 1 2|||R:VERB|||goes|||REQUIRED|||-NONE-|||1
A 6 6|||M:PUNCT|||.|||REQUIRED|||-NONE-|||0
A 1 2|||R:VERB|||went||has gone|||REQUIRED|||-NONE-|||0
A 3 4|||U:DET||||||REQUIRED|||-NONE-|||0

S All is well .
A -1 -1|||noop|||-NONE-|||REQUIRED|||-NONE-|||0
A 0 1|||R:OTHER|||Everything|||REQUIRED|||-NONE-|||1

S It is very much odd
A 0 1|||UNK|||?|||REQUIRED|||-NONE-|||0
A 3 4|||Rloc-|||-NONE-|||REQUIRED|||-NONE-|||0

S No edits
"""
PAIRS = [
    ["She go to a school yesterday", "She went to school yesterday ."],
    ["All is well .", "All is well ."],
    ["It is very much odd", "It is very odd"],
    ["No edits", "No edits"],
]


def read(tmp_path, text):
    (tmp_path / "train.m2").write_bytes(text.encode())
    return list(Corpus(str(tmp_path / "train.m2"), ["src", "cor"]).rows())


@pytest.mark.parametrize(
    "text",
    [M2, "\ufeff" + M2.replace("\n", " \r\n"), M2.replace("\n\n", "\n").replace(" ", "\u00a0")],
)
def test_m2_gives_the_first_annotators_corrections(tmp_path, text):
    assert read(tmp_path, text) == PAIRS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (M2.replace("A 6 6", "A 6 7"), "line 3 edits words 6 to 7, but its sentence has 6"),
        (M2.replace("S All", "All"), "line 7 is not M2"),
        (M2.partition("\n")[2], "line 1 is not M2"),
    ],
)
def test_a_bad_line_is_named(tmp_path, text, message):
    with pytest.raises(LevtError, match=message):
        read(tmp_path, text)


def test_edits_are_counted_word_for_word_in_typed_text_too():
    expected = {(0, 1, ("These",)), (1, 2, ("are",)), (3, 3, (",",)), (4, 6, ("indeed",))}
    assert word_edits("This is good yes in deed.", "These are good, yes indeed.") == expected


def test_f_half_weighs_precision_twice():
    score = score_edits(["a b c d e f g"], ["A b X d e f g"], ["A b C d E f G"])
    assert score == (50, 25) and score.f_half == pytest.approx(125 / 3)
    assert score_edits(["a"], ["a"], ["b"]).f_half == score_edits(["a"], ["c"], ["b"]).f_half == 0
