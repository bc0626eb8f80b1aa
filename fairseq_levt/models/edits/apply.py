"""Deletes tokens and inserts placeholders in batches of sentences."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.text.symbols import BOS, EOS, PAD, PLACEHOLDER


@dataclass(frozen=True)
class Move:
    """The new position of each token after an edit, for moving per-token values with it."""

    destinations: Tensor  # [B, L]; `width` drops the position
    width: int

    def __call__(self, values: Tensor, fill: float) -> Tensor:
        """Move `values` `[B, L]` to `[B, width]`, with `fill` at the remaining positions."""
        moved = values.new_full((values.size(0), self.width + 1), fill)
        return moved.scatter(1, self.destinations, values)[:, : self.width]


def lengths(tokens: Tensor) -> Tensor:
    """Return each sentence's length `[B]`, including `<s>` and `</s>`."""
    return tokens.ne(PAD).sum(1)


def positions(tokens: Tensor) -> Tensor:
    """Return the column indices `[1, L]`."""
    return torch.arange(tokens.size(1), device=tokens.device)[None]


def is_word(tokens: Tensor) -> Tensor:
    """Return a mask `[B, L]` of the tokens other than `<s>`, `</s>` and padding."""
    return (tokens != PAD) & (tokens != BOS) & (tokens != EOS)


def is_gap(tokens: Tensor) -> Tensor:
    """Return a mask `[B, L - 1]` of the gaps inside each sentence."""
    return tokens[:, 1:] != PAD


def delete(tokens: Tensor, to_delete: Tensor) -> tuple[Tensor, Move]:
    """Remove the words that `to_delete` `[B, L]` marks, keeping boundaries and the width."""
    stays = (tokens != PAD) & ~(to_delete & is_word(tokens))
    width = tokens.size(1)
    move = Move(torch.where(stays, stays.cumsum(1) - 1, width), width)
    return move(tokens, PAD), move


def insert(tokens: Tensor, counts: Tensor, width: int | None = None) -> tuple[Tensor, Move]:
    """Insert `counts` `[B, L - 1]` placeholders into the gaps.

    With a `width`, longer rows are cut. Without one, the result is as wide as its longest row,
    which synchronises with the GPU.
    """
    counts = counts * is_gap(tokens)
    grown = lengths(tokens) + counts.sum(1)
    width = int(grown.max()) if width is None else width
    shifted = (positions(tokens) + F.pad(counts.cumsum(1), (1, 0))).clamp(max=width)
    move = Move(shifted.masked_fill(tokens == PAD, width), width)
    spread = move(tokens, PLACEHOLDER)
    return spread.masked_fill(positions(spread) >= grown[:, None], PAD), move


def fit_counts(tokens: Tensor, counts: Tensor, limits: Tensor) -> Tensor:
    """Reduce `counts` `[B, L - 1]` from the right, so that sentences fit `limits` `[B]`."""
    room = (limits - (lengths(tokens) - 2)).clamp(min=0)
    total = torch.minimum(counts.cumsum(1), room[:, None])
    return total - F.pad(total[:, :-1], (1, 0))


def trim(tokens: Tensor) -> Tensor:
    """Drop the columns that hold only padding. This synchronises with the GPU."""
    return tokens[:, : int(lengths(tokens).max())]


def widen(values: Tensor, width: int, fill: float = PAD) -> Tensor:
    """Pad or cut `[B, L]` to `[B, width]`."""
    spare = width - values.size(1)
    return F.pad(values, (0, spare), value=fill) if spare else values


def stack(batches: Sequence[Tensor], fill: float = PAD) -> Tensor:
    """Concatenate batches of different widths along the batch dimension, with padding."""
    width = max(batch.size(1) for batch in batches)
    return torch.cat([widen(batch, width, fill) for batch in batches])


def choose(rows: Tensor, chosen: Tensor, others: Tensor) -> Tensor:
    """Take each sentence from `chosen` where `rows` `[B]` is true, and else from `others`."""
    width = max(chosen.size(1), others.size(1))
    return torch.where(rows[:, None], widen(chosen, width), widen(others, width))


def from_fairseq(tokens: Tensor) -> Tensor:
    """Convert fairseq's `[B, L]` rows, padded on either side, to `[B, L + 1]` with `<s>`."""
    return delete(F.pad(tokens, (1, 0), value=BOS), tokens.new_zeros((), dtype=torch.bool))[0]


def empty_sentences(like: Tensor) -> Tensor:
    """Return `[B, 2]` with the empty sentence `<s> </s>` for each row of `like`."""
    return F.pad(torch.full_like(like[:, :1], BOS), (0, 1), value=EOS)


def sentences(rows: Sequence[Sequence[int]], device: torch.device | str) -> Tensor:
    """Make a batch `[B, L]` from lists of tokens, adding `<s>`, `</s>` and padding."""
    width = max(map(len, rows))
    padded = [[BOS, *row, EOS, *[PAD] * (width - len(row))] for row in rows]
    return torch.tensor(padded, device=device)


def source_batch(sources: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """Make a batch of sources `[B, S]` from lists of tokens, adding `</s>` and right padding."""
    return sentences(sources, device)[:, 1:].contiguous()


def copies(like: Tensor, count: int) -> Tensor:
    """Return indices `[B * count]` that repeat each row of `like` `count` times."""
    return torch.arange(len(like), device=like.device).repeat_interleave(count)


def repeats(tokens: Tensor) -> Tensor:
    """Return a mask `[B, L]` of the n-grams, up to trigrams, that repeat the previous one."""
    found = torch.zeros_like(tokens, dtype=torch.bool)
    for size in range(1, min(3, tokens.size(1) // 2) + 1):
        starts = (tokens[:, size:] == tokens[:, :-size]).unfold(1, size, 1).all(2)
        for offset in range(size):
            found = found | F.pad(starts, (size + offset, size - 1 - offset))
    return found & is_word(tokens)
