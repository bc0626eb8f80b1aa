"""The indices of the special tokens."""

from typing import Final

# Every fairseq dictionary starts with these four.
BOS: Final = 0
PAD: Final = 1
EOS: Final = 2
UNK: Final = 3
# The placeholder is in no dictionary; a model has a separate embedding for it.
PLACEHOLDER: Final = -1
# A source token may carry a factor in its high bits; see text/source_factors.py.
FACTOR_SHIFT: Final = 24
TOKEN_BITS: Final = (1 << FACTOR_SHIFT) - 1
FACTORS: Final = 7
