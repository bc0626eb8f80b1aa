"""The fertility model's decoding options."""

from dataclasses import dataclass

from fairseq_levt.decoding.declaration import option
from fairseq_levt.decoding.options import DecodeOptions


@dataclass(frozen=True, kw_only=True)
class FertilityOptions(DecodeOptions):
    family_name = "fertility"
    family = "the fertility model"
    shares = ("rules", "beam_size", "unk_penalty", "plain")

    fertility_decoding: str = option(
        "average",
        "how to choose the fertility of each source token",
        choices=("argmax", "average", "noisy"),
    )
