"""Replaces the words of a draft that the source does not support.

The deletion policy often accepts a fluent but wrong word, such as another colour. The first pass
never sees the draft, so it is not misled.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from fairseq_levt.decoding.backend import Tokens
from fairseq_levt.decoding.hypothesis import Edit
from fairseq_levt.decoding.levenshtein.masking import MaskedSentence, Prediction, in_passes
from fairseq_levt.decoding.marks import DRAFTED, LOCKED
from fairseq_levt.decoding.start import Mode, Start
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import PLACEHOLDER, UNK

# The first pass and the token policy must both give the draft's word less than the first of these
# probabilities, and both give another word more than the second.
_UNSUPPORTED, _SURE = math.log(0.007), math.log(0.3)
# A word that is likelier than this without any source is a matter of grammar, not of meaning.
_PREDICTABLE = math.log(0.02)
# If a larger share of a draft is unsupported, the model may just not know the sentence's words.
_MOST_UNSUPPORTED = 0.3


class Judge(Protocol):
    """The part of a `LevenshteinBackend` that the check uses."""

    subword_info: SubwordInfo

    def first_pass_support(self, source: Tokens) -> np.ndarray: ...

    def predict(self, sentences: Sequence[MaskedSentence]) -> list[Prediction]: ...

    def deletion_probabilities(self, source: Tokens, sentence: Tokens) -> list[float]: ...


def check_meaning(start: Start, judge: Judge) -> Edit | None:
    """Return the edit that replaces a draft's unsupported words, or None if there are none.

    Only words of one token are replaced, and only by a word that the draft does not have yet.
    """
    if start.mode != Mode.EDIT:
        return None
    draft, support = start.tokens[1:-1], judge.first_pass_support(start.source)
    passes = in_passes(start.source, draft, _suspects(start, support, judge.subword_info))
    positions = [at for each in passes for at in each.positions]
    found = {
        at: prediction
        for at, prediction in zip(positions, judge.predict(passes), strict=True)
        if prediction.score < _UNSUPPORTED
        and min(prediction.best_score, support[prediction.best_token]) > _SURE
        and prediction.best_token not in draft
        and _is_word(prediction.best_token, judge.subword_info)
    }
    unsourced = judge.predict(
        [
            MaskedSentence([], [*draft[:at], prediction.best_token, *draft[at + 1 :]], [at])
            for at, prediction in found.items()
        ]
    )
    pairs = zip(found.items(), unsourced, strict=True)
    found = dict(item for item, without_source in pairs if without_source.score < _PREDICTABLE)
    if found and np.mean(support[draft] < _UNSUPPORTED) >= _MOST_UNSUPPORTED:
        doubts = judge.deletion_probabilities(start.source, draft)
        found = {at: prediction for at, prediction in found.items() if doubts[at] > 0.5}
    if not found:
        return None
    edit = Edit(
        draft,
        [at in found for at in range(len(draft))],
        [PLACEHOLDER if at in found else token for at, token in enumerate(draft)],
        [found[at].best_token if at in found else token for at, token in enumerate(draft)],
    )
    scores = [min(found[at].best_score for at in change.old) for change in edit.changes()]
    return replace(edit, probabilities=list(map(math.exp, scores)))


def _suspects(start: Start, support: np.ndarray, subword_info: SubwordInfo) -> list[int]:
    """Return the positions of the draft's free, whole words that the first pass never writes."""
    return [
        at
        for at, token in enumerate(start.tokens[1:-1])
        if support[token] < _UNSUPPORTED
        and start.marks[at + 1] & (DRAFTED | LOCKED) == DRAFTED
        and _is_word(token, subword_info)
        and not subword_info.glues_right[start.tokens[at]]
        and not subword_info.glues_left[start.tokens[at + 2]]
    ]


def _is_word(token: int, subword_info: SubwordInfo) -> bool:
    """Tell whether a token can be a word by itself. Punctuation is a matter of style."""
    is_piece = subword_info.glues_left[token] or subword_info.glues_right[token]
    return token > UNK and not is_piece and subword_info.surfaces[token].strip().isalnum()
