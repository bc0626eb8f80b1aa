"""The multi-pass decoder's decoding options."""

from dataclasses import dataclass
from typing import Any

from fairseq_levt.decoding.options import DecodeOptions


@dataclass(frozen=True, kw_only=True)
class MultipassOptions(DecodeOptions):
    family_name = "multipass"
    family = "the multi-pass model"

    # This model uses fairseq's beam search, so fairseq's commands pass all their flags on to it.
    search_flags: Any = None
