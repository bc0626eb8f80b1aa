"""The tensors that hold a batch of sentences while torch refines them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from fairseq_levt.decoding.start import Start
from fairseq_levt.models.edits import apply
from fairseq_levt.text.symbols import PAD


@dataclass(frozen=True)
class State:
    tokens: Tensor  # [B, L] sentences
    scores: Tensor  # [B, L] float32 log-probability of each token
    marks: Tensor  # [B, L] int64
    limits: Tensor  # [B] the most tokens allowed between the boundaries
    thresholds: Tensor  # [B] float32 probability that an edit must exceed; 0 without a draft

    @classmethod
    def of(cls, starts: Sequence[Start], device: torch.device) -> "State":
        """Pad the starts into one batch."""
        width = max(len(start.tokens) for start in starts)

        def padded(rows: list[Sequence[float]], padding: int, dtype: torch.dtype) -> Tensor:
            rows = [[*row, *[padding] * (width - len(row))] for row in rows]
            return torch.tensor(rows, dtype=dtype, device=device)

        return cls(
            tokens=padded([start.tokens for start in starts], PAD, torch.long),
            scores=padded([start.scores for start in starts], 0, torch.float32),
            marks=padded([start.marks for start in starts], 0, torch.long),
            limits=torch.tensor([start.limit for start in starts], device=device),
            thresholds=torch.tensor([start.threshold for start in starts], device=device).float(),
        )

    def has(self, mark: int) -> Tensor:
        return (self.marks & mark) != 0

    def moved(self, tokens: Tensor, move: apply.Move) -> "State":
        """Return the state after an edit. `move` takes the scores and marks to their new places."""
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

    def select(self, rows: Tensor) -> "State":
        return State(*(tensor.index_select(0, rows) for tensor in self.tensors()))


@dataclass(frozen=True)
class Iteration:
    """The result of one iteration on a batch."""

    state: State
    deleted: Tensor  # [B, L] over the tokens that went in
    opened: Tensor  # [B, L'] before the fill
    wanted: Tensor  # [B] lengths after inserting; a static state may be too narrow for them
    passes: int
    # What a review reads: the log-probability of keeping each token that went in `[B, L]`, and the
    # probability that each gap needs nothing `[B, G]`.
    keep_scores: Tensor | None = None
    stays_empty: Tensor | None = None
    probabilities: list[list[float]] | None = None  # of each row's changes, after a review
