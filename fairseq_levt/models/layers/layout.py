"""Packs a padded batch into its real tokens, so that only attention sees padding."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_levt.text.caching import cached


@dataclass(frozen=True)
class Layout:
    """Maps between a padded batch `[B, L]` and its packed tokens `[N]`."""

    present: Tensor  # [B, L] bool
    index: Tensor | None  # [N] flat positions of the tokens; None keeps all B * L
    is_static: bool = False  # The packed rows still hold the padding.

    @classmethod
    def of(cls, present: Tensor, *, static: bool = False) -> "Layout":
        """Make a layout. A `static` one keeps the padding, and so never waits for the GPU."""
        if static:
            return cls(present, None, is_static=True)
        index = present.flatten().nonzero()[:, 0]
        return cls(present, None if len(index) == present.numel() else index)

    def pack(self, padded: Tensor) -> Tensor:
        """Remove the padding: `[B, L, ...]` to `[N, ...]`."""
        flat = padded.flatten(0, 1)
        return flat if self.index is None else flat.index_select(0, self.index)

    def pack_each(self, *padded: Tensor) -> list[Tensor]:
        """Pack several tensors. Indexing them by the mask would wait for the GPU each time."""
        return [self.pack(each) for each in padded]

    def unpack(self, packed: Tensor) -> Tensor:
        """Put the padding back: `[N, D]` to `[B, L, D]`."""
        if self.index is not None:
            blank = packed.new_zeros(self.present.numel(), packed.size(1))
            packed = blank.index_copy_(0, self.index, packed)
        return packed.unflatten(0, self.present.shape)

    @cached
    def spans(self) -> Tensor:
        """Return `[B, 2]` with each sentence's first packed row and its number of tokens."""
        lengths = self.present.sum(1)
        return torch.stack([lengths.cumsum(0) - lengths, lengths], 1)

    def key_mask(self, dtype: torch.dtype) -> Tensor:
        """Return an additive attention mask `[B, 1, 1, L]` that hides the padding."""
        zeros = torch.zeros_like(self.present, dtype=dtype)
        return zeros.masked_fill(~self.present, -torch.inf)[:, None, None]
