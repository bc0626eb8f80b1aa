"""The Insertion Transformer's decoding options."""

from dataclasses import dataclass
from typing import Any

from fairseq_levt.decoding.options import BASIC, EDITING, DecodeOptions, Grid
from fairseq_levt.errors import LevtError, check_choice


@dataclass(frozen=True, kw_only=True)
class InsertionOptions(DecodeOptions):
    family = "the Insertion Transformer"
    supported = frozenset(
        {*BASIC, *EDITING, "max_iterations", "eos_penalty", "rules"}
        | {"candidates", "sampling", "int8", "plain", "insertion_decoding"}
    )

    insertion_decoding: str | None = None  # None: parallel, if the model allows it

    def grid(self, config: Any) -> Grid:
        return {"eos_penalty": tuple(halves / 2 for halves in range(11))}

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("--insertion-decoding", self.insertion_decoding, ("parallel", "sequential"))
        if self.candidates > 1 and not self.sampling:
            raise LevtError(f"--iter-decode-with-beam does not apply to {self.family}; drop it.")
