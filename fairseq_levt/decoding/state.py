"""The tensors that hold a batch of sentences while torch refines them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from fairseq_levt.decoding.start import Start
from fairseq_levt.models.edits import apply
from fairseq_levt.text.symbols import PAD


@dataclass(frozen=True)
class State:
    """A batch of sentences, each with <s>, </s> and padding. `Start` explains the fields."""

    tokens: Tensor  # [B, L]
    scores: Tensor  # [B, L] float32
    marks: Tensor  # [B, L] int64
    limits: Tensor  # [B]
    modes: Tensor  # [B]
    thresholds: Tensor  # [B] float32

    @classmethod
    def of(cls, starts: Sequence[Start]) -> "State":
        """Pad the starts into one batch, on the CPU."""
        shape = len(starts), max(len(start.tokens) for start in starts)

        def padded(rows: Sequence[Sequence[float]], padding: int, dtype: type) -> Tensor:
            table: np.ndarray = np.full(shape, padding, dtype)  # It reads lists faster than torch.
            for number, row in enumerate(rows):
                table[number, : len(row)] = row
            return torch.from_numpy(table)

        return cls(
            tokens=padded([start.tokens for start in starts], PAD, np.int64),
            scores=padded([start.scores for start in starts], 0, np.float32),
            marks=padded([start.marks for start in starts], 0, np.int64),
            limits=torch.tensor([start.limit for start in starts]),
            modes=torch.tensor([start.mode for start in starts]),
            thresholds=torch.tensor([start.threshold for start in starts]).float(),
        )

    def has(self, mark: int) -> Tensor:
        return (self.marks & mark) != 0

    def moved(self, tokens: Tensor, move: apply.Move) -> "State":
        """Return the state after an edit. `move` takes the scores and marks to their new places."""
        return replace(self, tokens=tokens, scores=move(self.scores, 0), marks=move(self.marks, 0))

    def widened(self, width: int) -> "State":
        """Pad or cut the sentences to a `width`."""
        return replace(
            self,
            tokens=apply.widen(self.tokens, width),
            scores=apply.widen(self.scores, width, 0),
            marks=apply.widen(self.marks, width, 0),
        )

    def tensors(self) -> list[Tensor]:
        return list(vars(self).values())

    def select(self, rows: Tensor) -> "State":
        return State(*(tensor.index_select(0, rows) for tensor in self.tensors()))

    def to(self, device: torch.device | str) -> "State":
        return State(*(tensor.contiguous().to(device) for tensor in self.tensors()))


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
    probabilities: list[list[float]] = field(default_factory=list)  # of the changes that it kept

    def tensors(self) -> dict[str, Tensor]:
        """Return the tensors that are not part of the state, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def on_cpu(self) -> "Iteration":
        moved = {name: tensor.contiguous().cpu() for name, tensor in self.tensors().items()}
        return replace(self, state=self.state.to("cpu"), **moved)  # type: ignore[arg-type]
