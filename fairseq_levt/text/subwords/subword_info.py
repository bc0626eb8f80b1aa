"""Tables that tell a decoder how subword tokens combine into words."""

import re
from collections.abc import Sequence

import numpy as np

from fairseq_levt.text.subwords.pieces import BYTE_PIECE, WORD_MARK
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.symbols import BOS, EOS, PAD, UNK
from fairseq_levt.text.words import extends_a_word, is_unspaced, word_edges

_FILLER = re.compile(r"madeupword\d{4}")  # fairseq-preprocess pads dictionaries with these
_NEGATIONS = {
    form
    for word in "ne n pas jamais rien aucun aucune not never nicht nie kein keine".split()
    for form in (f" {word}", f"{word} ")
}


class SubwordInfo:
    """Word-boundary tables for SentencePiece (`▁Hund e`), subword-nmt (`Hund@@ e`) or words."""

    def __init__(self, symbols: Sequence[str]) -> None:
        self.vocabulary = Vocabulary(symbols)
        self.marks_starts = marks_starts = self.vocabulary.has_pieces
        if marks_starts:
            self.surfaces = [symbol.replace(WORD_MARK, " ") for symbol in symbols]
        else:
            self.surfaces = [s[:-2] if s.endswith("@@") else s + " " for s in symbols]
        # `continues`: no space comes before the token. `unfinished`: none comes after it.
        self.continues = [
            marks_starts and index >= UNK and not text.startswith(" ")
            for index, text in enumerate(self.surfaces)
        ]
        self.unfinished = [not marks_starts and not text.endswith(" ") for text in self.surfaces]
        self.is_foreign = [bool(BYTE_PIECE.fullmatch(symbol)) for symbol in symbols]
        # Unicode puts a word boundary at a hyphen or an apostrophe, but adding one to a term makes
        # a different word. A byte or an unknown token may be a letter.
        self.sticks_left = [
            continues and (token == UNK or foreign or text[0] in "-'" or extends_a_word(text))
            for token, (continues, foreign, text) in enumerate(
                zip(self.continues, self.is_foreign, self.surfaces, strict=True)
            )
        ]
        # Each is [V]: whether the token would merge with a word on that side.
        self.glues_left = np.array(self.sticks_left)
        self.glues_right = np.array(self.unfinished)
        # Digits and signs are often doubled on purpose, as in `4711`, `::` and `**`.
        self.may_repeat = np.array([not any(map(str.isalpha, text)) for text in self.surfaces])
        self.forbidden = np.array([bool(_FILLER.fullmatch(symbol)) for symbol in symbols])
        self.forbidden[[BOS, PAD, EOS]] = True

    def word_bias(self, unk_penalty: float) -> np.ndarray:
        """Return a bias `[V]` that rules out special tokens and penalises `<unk>`."""
        bias = np.where(self.forbidden, -np.inf, 0).astype(np.float32)
        bias[UNK] = -unk_penalty
        return bias

    def punctuation(self) -> np.ndarray:
        """Return `[V]`: whether a token is a sign or a mask, and no part of a word."""
        signs = [text.strip() != "" and not any(map(str.isalnum, text)) for text in self.surfaces]
        return np.array(signs) & ~self.glues_left

    def negations(self) -> np.ndarray:
        """Return `[V]`: whether a token negates, in French, English or German."""
        return np.array([text.lower() in _NEGATIONS for text in self.surfaces])

    def breaks_word(self, left: int, right: int) -> bool:
        """Return whether a space separates two neighbouring tokens."""
        return left == BOS or not (self.continues[right] or self.unfinished[left])

    def words(self, tokens: Sequence[int]) -> list[range]:
        """Return the token positions of each word, in a sentence that has `<s>` and `</s>`.

        Punctuation stays with its word. In a script without spaces, a word ends at each Unicode
        word boundary between two tokens.
        """
        surfaces = self.vocabulary.surfaces(tokens[1:-1])
        text, starts, offset = "".join(surfaces), [], 0
        edges = word_edges(text) if any(map(is_unspaced, text)) else set()
        for at, before in enumerate(["", *surfaces[:-1]] if surfaces else [], 1):
            offset += len(before)
            is_at_edge = before.strip() and offset in edges
            if self.breaks_word(tokens[at - 1], tokens[at]) or (
                is_at_edge and any(map(is_unspaced, text[offset - 1 : offset + 1]))
            ):
                starts.append(at)
        return list(map(range, starts, [*starts[1:], len(tokens) - 1]))
