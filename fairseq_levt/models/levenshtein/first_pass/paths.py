"""A path has a token or a blank at each position of the lattice."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.models.edits import apply
from fairseq_levt.models.levenshtein.network import BLANK
from fairseq_levt.text.symbols import EOS, PAD


def emits(paths: Tensor) -> Tensor:
    """`[B, T]`: the positions that start a token."""
    return (paths != BLANK) & (paths != F.pad(paths[:, :-1], (1, 0), value=BLANK))


def collapse(paths: Tensor) -> Tensor:
    """`[B, T]` to sentences `[B, T + 2]`: repeats merge, and blanks go."""
    return apply.from_fairseq(F.pad(torch.where(emits(paths), paths, PAD), (0, 1), value=EOS))
