"""The Levenshtein Transformer's decoding options."""

from dataclasses import dataclass
from typing import Any

from fairseq_levt.decoding.options import BASIC, EDITING, DecodeOptions, Grid


@dataclass(frozen=True, kw_only=True)
class LevenshteinOptions(DecodeOptions):
    family = "the Levenshtein Transformer"
    supported = frozenset(
        {*BASIC, *EDITING, "max_iterations", "force_max_iterations", "eos_penalty", "rules"}
        | {"candidates", "sampling", "attention", "int8", "plain"}
    )

    @classmethod
    def grid(cls, config: Any) -> Grid:
        return {"eos_penalty": (0.0, -1.0, -0.5, 0.5, 1.0, 2.0, 3.0)}
