import random

import pytest

from fairseq_levt.models.augmentation.aligner import WordAligner
from fairseq_levt.models.augmentation.matches import Pair, synthetic_matches
from fairseq_levt.models.augmentation.terms import TermAugmentation
from fairseq_levt.text.source_factors import (
    Factor,
    TermAnnotation,
    own_positions,
    with_differences,
    with_terms,
)
from fairseq_levt.text.subwords.encoder import TextEncoder
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.symbols import FACTOR_SHIFT, TOKEN_BITS
from tests.networks import SPECIAL

WORDS = dict(
    zip(
        "dog cat red big runs sits here now".split(),
        "Hund Katze rot groß rennt sitzt hier nun".split(),
        strict=True,
    )
)
LETTERS = "abcdefghijklmnopqrstuvwxyzßABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789."
VOCABULARY = Vocabulary([*SPECIAL, *WORDS, *WORDS.values(), *LETTERS, *(f"{c}@@" for c in LETTERS)])
TEXT_ENCODER = TextEncoder(VOCABULARY, None, "de")


def spell(text):
    return TEXT_ENCODER(text).tokens


def shown(tokens):
    return " ".join(
        f"{VOCABULARY.symbols[t & TOKEN_BITS]}/{Factor(t >> FACTOR_SHIFT).name}" for t in tokens
    )


def words(tokens):
    return VOCABULARY.text([token & TOKEN_BITS for token in tokens]).split()


@pytest.fixture(scope="module")
def pairs():
    """A target has its source's words in reverse."""
    draw = random.Random(0)
    rows = [draw.sample(list(WORDS), 4) for _ in range(300)]
    return [Pair(spell(" ".join(row)), spell(" ".join(map(WORDS.get, row[::-1])))) for row in rows]


def test_terms_and_differences_share_a_source():
    marked = with_differences(spell("big dog runs"), spell("big cat runs now"), VOCABULARY)
    marked = with_terms(marked, [TermAnnotation(range(1, 2), spell("Hund"))])
    assert sorted(shown(marked).split()) == sorted(
        "big/SHARED cat/REMOVED dog/HAS_TERM Hund/TERM runs/SHARED now/REMOVED".split()
    )
    assert "dog/HAS_TERM Hund/TERM" in shown(marked)
    assert words(marked[at] for at in own_positions(marked)) == ["big", "dog", "runs"]


def test_the_lexicon_links_translations_in_any_order(pairs):
    links = WordAligner(pairs, VOCABULARY).links(*pairs[0])
    assert [(link.source.start, link.target.start) for link in links] == [
        (k, 3 - k) for k in range(4)
    ]


def test_each_augmented_pair_has_its_term_or_name_in_the_target(pairs):
    augment, draw = TermAugmentation(WordAligner(pairs, VOCABULARY), TEXT_ENCODER), random.Random(0)
    invented = copied = 0
    for pair in pairs:
        source, target = augment(*pair, draw)
        terms = words(
            token for token in source if token >> FACTOR_SHIFT in (Factor.TERM, Factor.LEMMA)
        )
        names = set(words(source[at] for at in own_positions(source))) - set(WORDS)
        assert len(words(target)) == 4 or names
        assert {*terms, *names} <= set(words(target))
        invented += bool(set(terms) - set(WORDS.values()))
        copied += bool(names)
    assert invented > 50
    assert copied > 30


def test_a_synthetic_match_is_a_translation_too(pairs):
    matches = synthetic_matches(pairs, WordAligner(pairs, VOCABULARY), random.Random(0))
    changed = [
        match for match, pair in zip(matches, pairs, strict=True) if match not in (None, pair)
    ]
    assert len(changed) > 150
    for source, target in changed:
        assert sorted(map(WORDS.get, words(source))) == sorted(words(target))
