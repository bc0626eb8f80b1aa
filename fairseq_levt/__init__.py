"""The Levenshtein Transformer for fairseq.

Importing the package imports neither torch nor fairseq. It registers with fairseq if and when the
program imports that.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fairseq_levt.errors import LevtError
from fairseq_levt.translation.registration import register_with_fairseq

if TYPE_CHECKING:
    from fairseq_levt import ops
    from fairseq_levt.plugin.models.levenshtein import LevtModel
    from fairseq_levt.translation.translator import (
        Estimate,
        Match,
        Tag,
        Translation,
        Translator,
        load,
    )

__version__ = "0.2.0"
__all__ = [
    "Estimate",
    "LevtError",
    "LevtModel",
    "Match",
    "Tag",
    "Translation",
    "Translator",
    "load",
    "ops",
]


def __getattr__(name: str) -> Any:
    if name == "ops":
        return importlib.import_module(f"{__name__}.ops")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "plugin.models.levenshtein" if name == "LevtModel" else "translation.translator"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


register_with_fairseq()
