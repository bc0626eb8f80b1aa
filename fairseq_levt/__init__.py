"""The Levenshtein Transformer for fairseq. Importing the package registers it."""

from fairseq_levt import ops
from fairseq_levt.errors import LevtError
from fairseq_levt.plugin.families.levenshtein import LevtModel
from fairseq_levt.translator import Translation, Translator, load

__version__ = "0.1.0"
__all__ = ["LevtError", "LevtModel", "Translation", "Translator", "load", "ops"]
