"""The multi-pass decoder's decoding options."""

from dataclasses import dataclass
from typing import Any

from fairseq_levt.decoding.options import BASIC, DecodeOptions


@dataclass(frozen=True, kw_only=True)
class MultipassOptions(DecodeOptions):
    family = "the multi-pass model"
    supported = frozenset(
        {*BASIC, "max_iterations", "force_max_iterations", "candidates", "sampling", "search_flags"}
    )

    search_flags: Any = None  # fairseq's, for its search; without them, the other options stand in
