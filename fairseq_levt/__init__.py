"""The Levenshtein Transformer for fairseq.

`load` opens a model for translation, and `LevtLoss` is the criterion to subclass for research.

Importing this package imports neither torch nor fairseq. Its task, models and criteria are
registered with fairseq as soon as the program imports fairseq.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fairseq_levt.errors import LevtError
from fairseq_levt.translation.registration import register_with_fairseq

if TYPE_CHECKING:
    from fairseq_levt import ops
    from fairseq_levt.decoding.levenshtein.custom_steps import register_decoding_step
    from fairseq_levt.decoding.levenshtein.step import LevenshteinStep
    from fairseq_levt.files.memory import Match
    from fairseq_levt.models.levenshtein.config import Head
    from fairseq_levt.models.levenshtein.hooks import TrainingBatch
    from fairseq_levt.plugin.criteria.levenshtein import LevtLoss, LevtLossConfig
    from fairseq_levt.plugin.models.levenshtein import (
        LevtModel,
        LevtModelConfig,
        register_levt_model,
    )
    from fairseq_levt.translation.estimation import Estimate, Tag
    from fairseq_levt.translation.loading import load
    from fairseq_levt.translation.proofreading import Suggestion
    from fairseq_levt.translation.results import Translation
    from fairseq_levt.translation.translator import Translator
    from fairseq_levt.translation.word_details import Alignment, Confidence

__version__ = "0.2.0"
__all__ = [
    "Alignment",
    "Confidence",
    "Estimate",
    "Head",
    "LevenshteinStep",
    "LevtError",
    "LevtLoss",
    "LevtLossConfig",
    "LevtModel",
    "LevtModelConfig",
    "Match",
    "Suggestion",
    "Tag",
    "TrainingBatch",
    "Translation",
    "Translator",
    "load",
    "ops",
    "register_decoding_step",
    "register_levt_model",
]
# Where each public name is defined. Its module is imported when the name is first used.
_MODULES = {
    "Alignment": "translation.word_details",
    "Confidence": "translation.word_details",
    "Estimate": "translation.estimation",
    "Head": "models.levenshtein.config",
    "LevenshteinStep": "decoding.levenshtein.step",
    "LevtLoss": "plugin.criteria.levenshtein",
    "LevtLossConfig": "plugin.criteria.levenshtein",
    "LevtModel": "plugin.models.levenshtein",
    "LevtModelConfig": "plugin.models.levenshtein",
    "Match": "files.memory",
    "Suggestion": "translation.proofreading",
    "Tag": "translation.estimation",
    "TrainingBatch": "models.levenshtein.hooks",
    "Translation": "translation.results",
    "Translator": "translation.translator",
    "load": "translation.loading",
    "register_decoding_step": "decoding.levenshtein.custom_steps",
    "register_levt_model": "plugin.models.levenshtein",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return importlib.import_module(f"{__name__}.ops")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


register_with_fairseq()
