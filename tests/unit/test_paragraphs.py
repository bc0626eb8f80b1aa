"""How the sentences of a source are paired with those of a draft or a previous translation."""

import random

import pytest

from fairseq_levt.text import sentence_alignment
from fairseq_levt.text.markup.spans import ProtectedRange
from fairseq_levt.text.sentence_alignment import align_sentences
from fairseq_levt.translation.pipeline.segment import Previous, Segment
from tests.scripted_models import scripted

SOURCES = ["A black dog runs.", "Two children play in the snow.", "The girl reads the manual."]
OWN = ["Ein schwarzer Hund rennt.", "Zwei Kinder spielen im der Schnee."]
HUMAN = [
    "Ein schwarzer Hund läuft.",
    "Zwei Kinder spielen im Schnee.",
    "Das Mädchen liest Handbücher.",
]
NOTE = "Anmerkung: bitte prüfen."


def sentences(count, seed=0):
    draw = random.Random(seed)
    words = ["".join(draw.choices("abcdefghijklmnop", k=5)) for _ in range(400)]
    return [" ".join(draw.choices(words, k=draw.randint(4, 9))) for _ in range(count)]


@pytest.mark.parametrize("count", [6, 150])
def test_each_kind_of_bead_is_found(count):
    draw, texts = random.Random(count), iter(sentences(5 * count))
    left, right, expected = [], [], []
    for shape in draw.choices([(1, 0), (0, 1), (2, 1), (1, 2), (3, 1), (1, 3)], k=count):
        for height, width in ((1, 1), shape):
            own = [next(texts) for _ in range(max(height, width))]
            expected.append((height, width))
            left += own if height > 1 else [" ".join(own)] * height
            right += own if width > 1 else [" ".join(own).replace("a", "y")] * width
    beads = align_sentences(left, right)
    assert [(len(bead.left), len(bead.right)) for bead in beads] == expected
    assert all(bead.is_match == bool(bead.left and bead.right) for bead in beads)


def test_a_long_gap_is_crossed_and_the_work_is_linear(monkeypatch):
    tried, chance = [], sentence_alignment._chance
    monkeypatch.setattr(sentence_alignment, "_chance", lambda n: tried.append(n) or chance(n))
    left = sentences(600)
    beads = align_sentences(left, left[200:300] + left[500:])
    assert [bead.left[0] for bead in beads if bead.is_match] == [*range(200, 300), *range(500, 600)]
    assert len(tried) < 200 * len(left)


@pytest.mark.parametrize(("left", "right"), [(0, 0), (0, 3), (30, 0), (1, 90), (70, 2), (40, 40)])
def test_unrelated_lists_are_covered_in_order(left, right):
    beads = align_sentences(["abc def"] * left, ["uvw xyz"] * right)
    assert [at for bead in beads for at in bead.left] == list(range(left))
    assert [at for bead in beads for at in bead.right] == list(range(right))
    assert not any(bead.is_match or len(bead.left) > 1 for bead in beads)


@pytest.mark.parametrize(
    ("draft", "expected"),
    [
        (f"{HUMAN[1]}  {HUMAN[2]}", f"{OWN[0]}\n\n{HUMAN[1]}  {HUMAN[2]}"),
        (f"{HUMAN[0]} {HUMAN[2]}\n", f"{HUMAN[0]}\n\n{OWN[1]} {HUMAN[2]}\n"),
        (f"{HUMAN[0][:-1]}, und {HUMAN[1]} {HUMAN[2]}", None),
        (f"{HUMAN[0]} Zwei Kinder spielen. Sie sind im Schnee. {HUMAN[2]}", None),
        (f"{NOTE}\n{' '.join(HUMAN)} {NOTE}", None),
    ],
)
def test_a_sentence_without_a_draft_is_translated_and_no_draft_is_lost(draft, expected):
    source = f"{SOURCES[0]}\n\n{SOURCES[1]} {SOURCES[2]}"
    assert scripted().translate([source], [draft])[0].text == (expected or draft)


def test_an_added_sentence_cannot_bring_a_format_field():
    (result,) = scripted().translate(["Open %s now."], ["Öffne %s jetzt. Bitte %d prüfen."])
    assert result.text == "Öffne %s jetzt. Bitte prüfen."


@pytest.mark.parametrize("count", [12, 120])
def test_only_the_joined_sentences_share_a_draft(count):
    sources = [f"The man pays {number} for a hat." for number in range(count)]
    drafts = [f"Der Mann zahlt {number} für einen Hut." for number in range(count)]
    drafts[7:9] = [f"{drafts[7][:-1]}, und {drafts[8]}"]
    (paragraph,) = scripted().paragraphs([Segment(" ".join(sources), " ".join(drafts))])
    sources[7:9] = [" ".join(sources[7:9])]
    assert [(s.source, s.draft) for s in paragraph.segments] == list(
        zip(sources, drafts, strict=True)
    )


@pytest.mark.parametrize(
    ("new", "translation", "expected"),
    [
        ([0, 2], HUMAN, [HUMAN[0], HUMAN[2]]),
        (
            [0, "Save the file now.", 1, 2],
            HUMAN,
            [HUMAN[0], "Speichere der Datei jetzt.", *HUMAN[1:]],
        ),
        ([0, 2], [HUMAN[0], NOTE, *HUMAN[1:]], [HUMAN[0], NOTE, HUMAN[2]]),
        ([0, 1], [f"{HUMAN[0][:-1]}; {HUMAN[1]}", HUMAN[2]], [f"{HUMAN[0][:-1]}; {HUMAN[1]}"]),
    ],
)
def test_unchanged_sentences_keep_their_previous_translation(new, translation, expected):
    source = " ".join(SOURCES[each] if isinstance(each, int) else each for each in new)
    previous = Previous(" ".join(SOURCES), " ".join(translation))
    (result,) = scripted().translate_segments([Segment(source, previous=previous)])
    assert result.text == " ".join(expected)
    assert (result.match.source, result.match.target) == previous[:2]


def test_a_previous_translation_gets_the_new_markup():
    def marked(text):
        return [
            ProtectedRange(text.index("["), text.index("[") + 1, "opening"),
            ProtectedRange(text.index("]"), text.index(")") + 1, "closing"),
        ]

    old, translation, new = (
        "See [the file](a) now.",
        "Nun [die Akte](de).",
        "See [the file](b) now.",
    )
    previous = Previous(old, translation, marked(old), marked(translation))
    (result,) = scripted().translate_segments(
        [Segment(new, protected=marked(new), previous=previous)]
    )
    assert result.text == "Nun [die Akte](b)."
    assert result.protected == [range(4, 5), range(13, 17)]
    translation = "Nun [ die  Akte](a), 100%s."
    previous = Previous(old, translation, marked(old), marked(translation))
    (result,) = scripted().translate_segments(
        [Segment(old, protected=marked(old), previous=previous)]
    )
    assert (result.text, result.protected) == (translation, [range(4, 5), range(15, 19)])
