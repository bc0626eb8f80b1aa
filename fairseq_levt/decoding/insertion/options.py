"""The Insertion Transformer's decoding options."""

from dataclasses import dataclass
from typing import Any

from fairseq_levt.decoding.options import DecodeOptions, Search
from fairseq_levt.errors import LevtError


@dataclass(frozen=True, kw_only=True)
class InsertionOptions(DecodeOptions):
    family_name = "insertion"
    family = "the Insertion Transformer"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.candidates > 1 and not self.sampling:
            raise LevtError(f"--iter-decode-with-beam does not apply to {self.family}; drop it.")

    def searches(self, config: Any) -> list[Search]:
        return [Search({}, {"eos_penalty": tuple(halves / 2 for halves in range(11))})]
