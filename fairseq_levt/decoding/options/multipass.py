"""The multi-pass model's decoding options."""

from dataclasses import dataclass
from typing import Any

from fairseq_levt.decoding.options import DecodeOptions


@dataclass(frozen=True, kw_only=True)
class MultipassOptions(DecodeOptions):
    family_name = "multipass"
    family = "the multi-pass model"
    shares = ("max_iterations", "force_max_iterations", "beam_size", "unk_penalty", "sampling")

    # This model uses fairseq's beam search, so fairseq's commands pass all their flags on to it.
    search_flags: Any = None
