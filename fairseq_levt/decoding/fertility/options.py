"""The fertility model's decoding options."""

from dataclasses import dataclass

from fairseq_levt.decoding.options import BASIC, DecodeOptions
from fairseq_levt.errors import LevtError, check_choice


@dataclass(frozen=True, kw_only=True)
class FertilityOptions(DecodeOptions):
    family = "the fertility model"
    supported = BASIC | {"rules", "candidates", "int8", "plain", "fertility_decoding"}

    fertility_decoding: str = "average"

    def __post_init__(self) -> None:
        super().__post_init__()
        choices = ("argmax", "average", "noisy")
        check_choice("--fertility-decoding", self.fertility_decoding, choices)
        if self.int8 and self.fertility_decoding == "noisy":
            raise LevtError("--int8 does not apply to noisy parallel decoding; drop it.")
