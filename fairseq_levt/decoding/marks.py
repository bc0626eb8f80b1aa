"""The bit flags that each token keeps through edits. They enforce terms and prefixes."""

from typing import Final

# csrc/runtime/records.h holds the same values.
LOCKED: Final = 1  # never deleted
JOINED: Final = 2  # nothing is inserted before it
TERM_START: Final = 4  # nothing may fuse with it from the left
TERM_END: Final = 8  # nothing may fuse with it from the right
DRAFTED: Final = 16  # came with the draft, so its score is that of being kept
UNPLACED: Final = 32  # starts a term that the first iteration is to find a place for
ORIGIN_SHIFT: Final = 8  # Above the marks is a token's origin; `Hypothesis` explains it.
