"""Splits a training set into folds, so that a model can translate a fold that it never saw."""

import re
import zlib
from typing import NamedTuple

from torch import Tensor

from fairseq_levt.errors import LevtError


class Fold(NamedTuple):
    number: int  # from 1
    total: int

    @classmethod
    def parse(cls, text: str) -> "Fold":
        found = re.fullmatch(r"(\d+)/(\d+)", text)
        if not (found and 1 <= int(found[1]) <= int(found[2]) > 1):
            raise LevtError(f"--hold-out is {text}; give a fold and how many there are, as in 1/4.")
        return cls(int(found[1]), int(found[2]))

    def holds(self, source: Tensor) -> bool:
        """Tell if a source is in this fold. Copies of a source are always in the same fold."""
        return zlib.crc32(str(source.tolist()).encode()) % self.total == self.number - 1
