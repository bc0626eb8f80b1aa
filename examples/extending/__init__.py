"""Examples of changing the Levenshtein Transformer from a `--user-dir`. See docs/extending.md.

Importing each module registers what it defines.
"""

from . import deep_head, length_loss, steps, whole_words

__all__ = ["deep_head", "length_loss", "steps", "whole_words"]
