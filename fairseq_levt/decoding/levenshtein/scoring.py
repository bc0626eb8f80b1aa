"""The questions that are put to a scorer, and its answers."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairseq_levt.files.arrays import map_arrays
from fairseq_levt.models.native_weights import with_whole_biases
from fairseq_levt.ops.runtime.packing import pack

CHOICES = 3  # csrc/runtime/records.h holds the same value.
JUDGE = Path(__file__).with_name("judge.safetensors")


@dataclass
class Query:
    """Asks a scorer about some tokens that follow <s>. A whole sentence ends in </s>."""

    source: int  # its number among the sources of the call
    tokens: Sequence[int]
    first: int = 0  # The answer starts at the token with this index.
    # The answer has each token's log-probability after those before it. For each place, it also has
    # the CHOICES likeliest tokens there, best first, and their log-probabilities.
    scores: Sequence[float] = ()
    choices: Sequence[int] = ()
    choice_scores: Sequence[float] = ()


@functools.cache
def judge_weights() -> dict[str, np.ndarray]:
    """Return the arrays that csrc/runtime/judge.h reads, by name."""
    return with_whole_biases(pack(map_arrays(JUDGE)[0], int8=False))
