"""The result of decoding one sentence, as tokens."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Edit:
    """What one iteration did to one sentence. The lists leave out <s> and </s>."""

    before: list[int]
    deleted: list[bool]  # for each token of `before`
    opened: list[int]  # the tokens that were kept, with the inserted placeholders
    after: list[int]


@dataclass
class Hypothesis:
    """One candidate translation. A backend writes it, and the `Decoder` gives it its `score`."""

    tokens: list[int]  # without <s> and </s>
    token_scores: list[float]  # log-probabilities
    steps: int  # iterations that changed the sentence
    passes: int  # passes through the network's decoder
    met_limit: bool = False  # it reached the length limit, so words may be missing
    edits: list[Edit] = field(default_factory=list)  # empty unless the options ask for history
    score: float = 0.0
    search_total: float | None = None  # what a first pass's prefix search ranked it by
    attention: np.ndarray | None = None  # [L, S + 1], if the options ask for it
    # Where each token came from: 0 if the model wrote it. Otherwise its number, counted from 1,
    # among the tokens of the draft and then those of the terms.
    origins: list[int] = field(default_factory=list)
