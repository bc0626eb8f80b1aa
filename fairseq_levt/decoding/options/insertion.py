"""The Insertion Transformer's decoding options."""

from dataclasses import dataclass
from typing import Any

from fairseq_levt.decoding.declaration import option
from fairseq_levt.decoding.options import FOR_EDITING, DecodeOptions, TuningGrid


@dataclass(frozen=True, kw_only=True)
class InsertionOptions(DecodeOptions):
    family_name = "insertion"
    family = "the Insertion Transformer"
    shares = (*FOR_EDITING, "rules", "eos_penalty", "unk_penalty", "plain", "sampling")

    insertion_decoding: str | None = option(
        None,
        "insert into all slots at once, or into one at a time; the default depends on the model",
        choices=("parallel", "sequential"),
    )

    def tuning_grids(self, config: Any) -> list[TuningGrid]:
        return [TuningGrid({}, {"eos_penalty": tuple(halves / 2 for halves in range(11))})]
