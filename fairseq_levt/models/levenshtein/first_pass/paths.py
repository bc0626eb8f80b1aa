"""Turns CTC paths, which have a token or a blank at each position, into sentences."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.models.edits import apply
from fairseq_levt.models.levenshtein.network import BLANK
from fairseq_levt.text.symbols import EOS, PAD


def emits(paths: Tensor) -> Tensor:
    """Mark the positions `[B, T]` of `paths` at which a new token starts."""
    return (paths != BLANK) & (paths != F.pad(paths[:, :-1], (1, 0), value=BLANK))


def collapse(paths: Tensor) -> Tensor:
    """Merge the repeats and drop the blanks of `paths` `[B, T]`, giving sentences `[B, T + 2]`."""
    return apply.from_fairseq(F.pad(torch.where(emits(paths), paths, PAD), (0, 1), value=EOS))
