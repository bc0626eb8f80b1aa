"""What decoding must know about how tokens make up words."""

import re
import unicodedata
from collections.abc import Sequence

import torch

from fairseq_levt.edits.symbols import BOS, EOS, PAD, UNK
from fairseq_levt.text.pieces import BYTE_PIECE, WORD_MARK
from fairseq_levt.text.vocabulary import Vocabulary

_FILLER = re.compile(r"madeupword\d{4}")  # fairseq-preprocess pads dictionaries with these


class Spelling:
    """Reads SentencePiece (`▁Hund e`), subword-nmt (`Hund@@ e`) or whole-word symbols."""

    def __init__(self, symbols: Sequence[str]) -> None:
        self.vocabulary = Vocabulary(symbols)
        self.marks_starts = marks_starts = self.vocabulary.has_pieces
        if marks_starts:
            self.surfaces = [symbol.replace(WORD_MARK, " ") for symbol in symbols]
        else:
            self.surfaces = [s[:-2] if s.endswith("@@") else s + " " for s in symbols]
        # Whether a token starts with no space before it, or ends with none after it.
        self.continues = [
            marks_starts and index >= UNK and not text.startswith(" ")
            for index, text in enumerate(self.surfaces)
        ]
        self.unfinished = [not marks_starts and not text.endswith(" ") for text in self.surfaces]
        self.is_foreign = [bool(BYTE_PIECE.fullmatch(symbol)) for symbol in symbols]
        # A comma or a stop continues a word too, but does not change it.
        self.sticks_left = [
            continues and not all(map(_may_follow_a_word, symbol))
            for continues, symbol in zip(self.continues, symbols, strict=True)
        ]
        # [V] each: the token would fuse with a word on that side.
        self.glues_left = torch.tensor(self.sticks_left)
        self.glues_right = torch.tensor(self.unfinished)
        self.forbidden = torch.tensor([bool(_FILLER.fullmatch(symbol)) for symbol in symbols])
        self.forbidden[[BOS, PAD, EOS]] = True

    def word_bias(self, unk_penalty: float) -> torch.Tensor:
        """`[V]`, to add to the log-probabilities of words."""
        bias = torch.zeros(len(self.forbidden)).masked_fill(self.forbidden, -torch.inf)
        bias[UNK] = -unk_penalty
        return bias

    def breaks_word(self, left: int, right: int) -> bool:
        """Whether a space separates two neighbouring tokens."""
        return left == BOS or not (self.continues[right] or self.unfinished[left])

    def words(self, tokens: Sequence[int]) -> list[range]:
        """The positions of each word of a sentence, which has its boundaries."""
        last = len(tokens) - 1
        starts = [i for i in range(1, last) if self.breaks_word(tokens[i - 1], tokens[i])]
        return [
            range(start, stop) for start, stop in zip(starts, [*starts[1:], last], strict=False)
        ]


def _may_follow_a_word(character: str) -> bool:
    return character in '.,;:!?"…“。、，！？；：' or unicodedata.category(character) in ("Pe", "Pf")  # noqa: RUF001
