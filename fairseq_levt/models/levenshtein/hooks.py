"""The steps of imitation learning that a user may replace: the two roll-ins and the expert.

docs/extending.md explains them. A batch of sentences is `[B, L]` int64. Each row holds `<s>`, the
tokens, `</s>`, and then padding.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_levt.errors import LevtError
from fairseq_levt.models.edits import apply
from fairseq_levt.ops import align
from fairseq_levt.text.symbols import BOS, EOS, PAD


@dataclass(frozen=True)
class TrainingBatch:
    """The sentence pairs that a hook works on."""

    sources: Tensor  # [B, S] sentences
    targets: Tensor  # [B, T] sentences
    updates: int = 0  # how many updates the training has made so far

    def select(self, rows: Tensor) -> "TrainingBatch":
        """Return the pairs with the numbers `rows`."""
        return TrainingBatch(self.sources[rows], self.targets[rows], self.updates)


class Hooks:
    """The default hooks, which `LevtLoss` inherits and a subclass of it may override."""

    def deletion_roll_in(self, sentences: Tensor, batch: TrainingBatch) -> Tensor:
        """Return the sentences `[B, L']` that the deletion policy learns on.

        `sentences` `[B, L]` is the default choice: the model's own output, a draft, or a target
        with noise. The result may have any width.
        """
        return sentences

    def insertion_roll_in(self, kept: Tensor, batch: TrainingBatch) -> Tensor:
        """Return a mask `[B, T]` of the target tokens that the insertion policies start from.

        The placeholder and token policies learn to insert all other tokens of `batch.targets`.
        `kept` `[B, T]` is the default choice. Values at `<s>`, `</s>` and padding are ignored.
        """
        return kept

    def expert(self, sentences: Tensor, batch: TrainingBatch) -> Tensor:
        """Return the position in the target `[B, L]` of each token of `sentences` `[B, L]`.

        A token that should be deleted gets -1, and so does padding. The other positions must
        increase along each row, and `<s>` and `</s>` must get those of the target's own. The
        default keeps a longest common subsequence.
        """
        return align(sentences, batch.targets, PAD)


def overridden_hooks(hooks: Hooks) -> list[str]:
    """Return the names of the hooks that differ from the defaults."""
    names = ("deletion_roll_in", "insertion_roll_in", "expert")
    return [name for name in names if getattr(type(hooks), name) is not getattr(Hooks, name)]


@dataclass(frozen=True)
class CheckedHooks(Hooks):
    """Calls a user's hooks, and refuses results that would silently give wrong labels.

    The hooks get copies of their first argument, so they may change it in place.
    """

    hooks: Hooks
    vocabulary_size: int
    max_length: int  # of a sentence, with its boundaries

    def deletion_roll_in(self, sentences: Tensor, batch: TrainingBatch) -> Tensor:
        result = self.hooks.deletion_roll_in(sentences.clone(), batch)
        self._check_tensor("deletion_roll_in", result, sentences, any_width=True)
        lengths = apply.lengths(result)[:, None]
        positions = apply.positions(result)
        is_well_formed = (
            ((result == BOS) == (positions == 0))
            & ((result == EOS) == (positions == lengths - 1))
            & ((result == PAD) == (positions >= lengths))
        )
        if result.size(1) < 2 or not is_well_formed.all():
            raise self._error("deletion_roll_in", "rows of <s>, tokens, </s> and then padding")
        if result.min() < 0 or result.max() >= self.vocabulary_size:
            raise self._error("deletion_roll_in", f"tokens from 0 to {self.vocabulary_size - 1}")
        if lengths.max() > self.max_length:
            raise self._error("deletion_roll_in", f"at most {self.max_length} tokens in a row")
        return apply.trim(result)

    def insertion_roll_in(self, kept: Tensor, batch: TrainingBatch) -> Tensor:
        result = self.hooks.insertion_roll_in(kept.clone(), batch)
        self._check_tensor("insertion_roll_in", result, kept)
        return result

    def expert(self, sentences: Tensor, batch: TrainingBatch) -> Tensor:
        result = self.hooks.expert(sentences.clone(), batch)
        self._check_tensor("expert", result, sentences)
        ends = result[sentences == EOS]
        if result[:, 0].any() or not ends.equal(apply.lengths(batch.targets) - 1):
            raise self._error("expert", "the positions of the target's <s> and </s> for those two")
        is_increasing = result[:, 1:] > result.cummax(1).values[:, :-1]
        is_valid = (is_increasing & (sentences[:, 1:] != PAD)) | (result[:, 1:] == -1)
        if not is_valid.all():
            raise self._error("expert", "increasing positions, with -1 for deletions and padding")
        return result

    def _check_tensor(
        self, hook: str, result: object, like: Tensor, *, any_width: bool = False
    ) -> None:
        shape = f"[{len(like)}, {'any' if any_width else like.size(1)}]"
        wanted = f"a {like.dtype} tensor of shape {shape} on {like.device}"
        if not torch.is_tensor(result):
            raise self._error(hook, f"{wanted}, not {type(result).__name__}")
        has_shape = result.dim() == 2 and len(result) == len(like)
        has_shape = has_shape and (any_width or result.size(1) == like.size(1))
        if not has_shape or (result.dtype, result.device) != (like.dtype, like.device):
            found = f"{result.dtype} of shape {list(result.shape)} on {result.device}"
            raise self._error(hook, f"{wanted}, not {found}")

    def _error(self, hook: str, wanted: str) -> LevtError:
        return LevtError(f"{type(self.hooks).__name__}.{hook} must return {wanted}.")
