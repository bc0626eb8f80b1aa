"""The fertility model's decoding options."""

from dataclasses import dataclass

from fairseq_levt.decoding.options import DecodeOptions
from fairseq_levt.errors import LevtError


@dataclass(frozen=True, kw_only=True)
class FertilityOptions(DecodeOptions):
    family_name = "fertility"
    family = "the fertility model"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.int8 and self.fertility_decoding == "noisy":
            raise LevtError("--int8 does not apply to noisy parallel decoding; drop it.")
