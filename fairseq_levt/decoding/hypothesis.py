"""What decoding gives for one sentence."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Edit:
    """One iteration on one sentence. Lists leave out the boundaries."""

    before: list[int]
    deleted: list[bool]  # for each token of `before`
    opened: list[int]  # what is left, with placeholders
    after: list[int]


@dataclass
class Hypothesis:
    tokens: list[int]  # without boundaries
    token_scores: list[float]
    steps: int  # iterations that changed the sentence
    passes: int  # decoder passes
    met_limit: bool = False  # it grew as long as it may, so words may be missing
    edits: list[Edit] = field(default_factory=list)
    score: float = 0.0
    search_score: float | None = None  # from a search that needs no rescoring by the model
    attention: Any = None  # a tensor [T, S]
    # For each token, its number among the draft's and then the terms', from 1; 0 for the model's.
    origins: list[int] = field(default_factory=list)
