"""A batch of sentences under refinement."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

from torch import Tensor

from fairseq_levt.decoding.rows import Row
from fairseq_levt.models.edits import apply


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

    def rows(self, sources: Tensor) -> list[Row]:
        """For the native runtime, with the `sources` `[B, S]`."""
        lists = (tensor.tolist() for tensor in (apply.lengths(self.tokens), *self.tensors()))
        return [
            Row(source, tokens[:length], scores[:length], marks[:length], limit, threshold)
            for source, length, tokens, scores, marks, limit, threshold in zip(
                apply.unpadded(sources), *lists, strict=True
            )
        ]


@dataclass(frozen=True)
class Iteration:
    state: State
    deleted: Tensor  # [B, L] over the tokens that went in
    opened: Tensor  # [B, L'] before the fill
    wanted: Tensor  # [B] lengths after inserting; a static state may be too narrow for them
    passes: int
    halted: Tensor | None = None  # [B] a halting policy wants no more
