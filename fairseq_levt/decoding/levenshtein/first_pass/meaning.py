"""Implements --check-meaning: replaces the words of a draft that the source does not support.

The deletion policy often accepts a fluent but wrong word, such as another colour. The first pass
never sees the draft, so it is not misled.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fairseq_levt.decoding.backend import Tokens
from fairseq_levt.decoding.hypothesis import Edit
from fairseq_levt.decoding.levenshtein.masking import MaskedSentence, Prediction, in_passes
from fairseq_levt.decoding.marks import DRAFTED, LOCKED
from fairseq_levt.decoding.start import Start
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import PLACEHOLDER, UNK

_UNSUPPORTED = math.log(0.0025)  # The first pass gives the draft's word less than this everywhere,
_SURE = math.log(0.5)  # while both it and the token policy give another word more than this.


def check_meaning(
    start: Start,
    first_pass_support: Callable[[Tokens], np.ndarray],
    predict: Callable[[Sequence[MaskedSentence]], list[Prediction]],
    subword_info: SubwordInfo,
) -> Edit | None:
    """Return the edit that replaces a draft's unsupported words, or None if there are none.

    Only words of one token are replaced, and only by a word that the draft does not have yet.
    """
    if not 0 < start.threshold < 1:
        return None
    draft, support = start.tokens[1:-1], first_pass_support(start.source)
    glues_left, glues_right = subword_info.glues_left, subword_info.glues_right
    is_whole = ~(glues_left | glues_right)
    suspects = [
        at
        for at, token in enumerate(draft)
        if start.marks[at + 1] & (DRAFTED | LOCKED) == DRAFTED
        and is_whole[token]
        and not (glues_right[start.tokens[at]] or glues_left[start.tokens[at + 2]])
        and support[token] < _UNSUPPORTED
    ]
    passes = in_passes(start.source, draft, suspects)
    positions = [at for each in passes for at in each.positions]
    opened, after = list(draft), list(draft)
    for at, (_, token, score, _) in zip(positions, predict(passes), strict=True):
        is_sure = min(score, support[token]) > _SURE
        if is_sure and token not in draft and is_whole[token] and token > UNK:
            opened[at], after[at] = PLACEHOLDER, token
    deleted = [old != new for old, new in zip(draft, after, strict=True)]
    return Edit(draft, deleted, opened, after) if any(deleted) else None
