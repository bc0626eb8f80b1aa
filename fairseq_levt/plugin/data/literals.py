"""Encodes characters outside the vocabulary as negative tokens, for fairseq's commands to print."""

import itertools
from collections.abc import Callable, Iterable

from fairseq_levt.text.subwords.encoder import TextEncoder
from fairseq_levt.text.subwords.pieces import WORD_MARK, byte_pieces
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.symbols import PLACEHOLDER

_WORD_START = PLACEHOLDER - 1
_FIRST_CHARACTER = _WORD_START - 1


def spell_exactly(text: str, text_encoder: TextEncoder) -> list[int]:
    """Encode a text without loss, using negative tokens where the vocabulary fails."""
    tokens: list[int] = []
    for word in text.split(" ") if text else ():
        encoded = text_encoder.literal_tokens(word)
        if word and text_encoder.vocabulary.text(encoded) == word:
            tokens += encoded
        else:  # An empty word stands for an extra space.
            tokens += [_WORD_START] * bool(word) + [_FIRST_CHARACTER - ord(c) for c in word or " "]
    return tokens


def symbols(
    tokens: Iterable[int], symbol: Callable[[int], str], vocabulary: Vocabulary
) -> list[str]:
    """Convert tokens to symbols, turning negative tokens back into their characters."""
    found: list[str] = []
    for is_literal, run in itertools.groupby(tokens, lambda token: token <= _FIRST_CHARACTER):
        if not is_literal:
            named = (
                WORD_MARK * vocabulary.has_pieces if t == _WORD_START else symbol(t) for t in run
            )
            found += filter(None, named)
            continue
        text = "".join(chr(_FIRST_CHARACTER - token) for token in run)
        found += byte_pieces(text.encode()) if vocabulary.has_pieces else [text]
    return found
