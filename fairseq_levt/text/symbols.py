"""The token indices that edits give a meaning to."""

from typing import Final

# Every fairseq dictionary starts with these four.
BOS: Final = 0
PAD: Final = 1
EOS: Final = 2
UNK: Final = 3
# Outside every dictionary: the model keeps the placeholder's embedding to itself.
PLACEHOLDER: Final = -1
# A source token may carry a role above its own bits; text/source_factors.py lists them.
FACTOR_SHIFT: Final = 24
TOKEN_BITS: Final = (1 << FACTOR_SHIFT) - 1
FACTORS: Final = 7
