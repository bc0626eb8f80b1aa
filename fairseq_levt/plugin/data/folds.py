"""Parts of a training set, for a model to leave out and then to translate."""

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
        """By its tokens, so that copies of a source fall in one fold."""
        return zlib.crc32(str(source.tolist()).encode()) % self.total == self.number - 1
