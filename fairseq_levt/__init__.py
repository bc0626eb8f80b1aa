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
    from fairseq_levt.files.memory import Match
    from fairseq_levt.plugin.models.levenshtein import LevtModel
    from fairseq_levt.translation.estimation import Estimate, Tag
    from fairseq_levt.translation.loading import load
    from fairseq_levt.translation.translator import Translation, Translator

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
# Where each public name is defined. Its module is imported when the name is first used.
_MODULES = {
    "Estimate": "translation.estimation",
    "LevtModel": "plugin.models.levenshtein",
    "Match": "files.memory",
    "Tag": "translation.estimation",
    "Translation": "translation.translator",
    "Translator": "translation.translator",
    "load": "translation.loading",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return importlib.import_module(f"{__name__}.ops")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


register_with_fairseq()
