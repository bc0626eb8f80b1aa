"""A batch of sentences under refinement."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Final

from torch import Tensor

from fairseq_levt.edits import apply

# A token's marks. csrc/runtime/levenshtein.h holds the same values.
LOCKED: Final = 1  # never deleted
JOINED: Final = 2  # nothing is inserted before it
TERM_START: Final = 4  # nothing may fuse with it from the left
TERM_END: Final = 8  # nothing may fuse with it from the right
DRAFTED: Final = 16  # came with the draft, so its score is that of being kept
UNPLACED: Final = 32  # starts a term that the first iteration is to find a place for
ORIGIN_SHIFT: Final = 8  # Above the marks is a token's origin; `Hypothesis` explains it.


@dataclass(frozen=True)
class State:
    tokens: Tensor  # [B, L] sentences
    scores: Tensor  # [B, L] float32 log-probability of each token
    marks: Tensor  # [B, L] int64
    limits: Tensor  # [B] the most tokens allowed between the boundaries
    thresholds: Tensor  # [B] float32 probability that an edit must exceed; 0 without a draft

    def has(self, mark: int) -> Tensor:
        return (self.marks & mark) != 0

    def moved(self, tokens: Tensor, move: apply.Move) -> "State":
        """The state after the edit that gave `tokens` and `move`."""
        return replace(self, tokens=tokens, scores=move(self.scores, 0), marks=move(self.marks, 0))

    def widened(self, width: int) -> "State":
        return replace(
            self,
            tokens=apply.widen(self.tokens, width),
            scores=apply.widen(self.scores, width, 0),
            marks=apply.widen(self.marks, width, 0),
        )

    def tensors(self) -> list[Tensor]:
        return [getattr(self, item.name) for item in fields(self)]

    def map(self, change: Callable[[Tensor], Tensor]) -> "State":
        return State(*map(change, self.tensors()))

    def select(self, rows: Tensor) -> "State":
        return self.map(lambda tensor: tensor.index_select(0, rows))


@dataclass(frozen=True)
class Iteration:
    state: State
    deleted: Tensor  # [B, L] over the tokens that went in
    opened: Tensor  # [B, L'] before the fill
    wanted: Tensor  # [B] lengths after inserting; a static state may be too narrow for them
    passes: int
    halted: Tensor | None = None  # [B] a halting policy wants no more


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
    attention: Tensor | None = None  # [T, S]
    # For each token, its number among the draft's and then the terms', from 1; 0 for the model's.
    origins: list[int] = field(default_factory=list)
