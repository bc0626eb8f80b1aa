"""The pretrained editor's choice of edits, with a network whose answers are given."""

import numpy as np
import pytest

from fairseq_levt.decoding.options.pretrained import PretrainedOptions
from fairseq_levt.decoding.pretrained.proposals import Proposer
from fairseq_levt.decoding.start import Mode, Start
from fairseq_levt.models.pretrained.config import COUNTS
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from tests.networks import SPECIAL, ids

PIECES = [*SPECIAL, *"▁i ▁I ▁dont ▁don 't ▁agree ▁we".split()]
SENTENCE = ids("<s> ▁i ▁dont ▁agree </s>", PIECES)


class Reading:
    """Both first words are wrong. For the two together, it opens one placeholder too few."""

    def __init__(self, first):
        self.deletion_logits = [np.array([-9.0, 5.0, 5.0, -9.0, -9.0])]
        self.fills = {(0, 3): "▁I ▁don", (0, 2): first, (1, 3): "▁don 't"}

    def count_logits(self, gaps):
        return 20.0 * np.eye(COUNTS)[[len(self.fills.get(gap[1:], "").split()) for gap in gaps]]

    def word_logits(self, gaps, counts):
        tokens = [token for gap in gaps for token in ids(self.fills[gap[1:]], PIECES)]
        return 20.0 * np.eye(len(PIECES))[tokens], np.zeros((len(tokens), 1))


def proposed(reading, **settings):
    proposer = Proposer(SubwordInfo(PIECES), slice(None), PretrainedOptions(**settings))
    start = Start([], SENTENCE, [0] * len(SENTENCE), limit=20, mode=Mode.EDIT, threshold=0.4)
    return [
        " ".join(PIECES[token] for token in edit.tokens) for edit in proposer(reading, [start])[0]
    ]


def test_errors_side_by_side_are_respelled_one_at_a_time():
    assert proposed(Reading("▁I")) == ["▁I ▁don"]
    assert proposed(Reading("▁I"), word_by_word=True) == ["▁I"]
    # Another word is no respelling, so the second error comes first.
    assert proposed(Reading("▁we"), word_by_word=True) == ["▁don 't"]


@pytest.mark.parametrize(("probabilities", "is_spared"), [([0.5], True), ([0.4, 0.4], False)])
def test_several_doubts_make_a_sentence_worth_editing(probabilities, is_spared):
    assert PretrainedOptions(sentence_threshold=0.6).spares(probabilities) == is_spared
