"""A fairseq dictionary that handles byte pieces, placeholders and literal special symbols."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from fairseq.data import Dictionary, data_utils
from torch import Tensor

from fairseq_levt.plugin.data import literals
from fairseq_levt.text.subwords.pieces import join_pieces
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.symbols import BOS, EOS, PLACEHOLDER, UNK

_BARE = ("subword_nmt", "@@ ")


class TextDictionary(Dictionary):  # type: ignore[misc]
    def add_from_file(self, file: Any) -> None:
        super().add_from_file(file)
        # Keep a copy, because scoring with --post-process adds whole words to the dictionary.
        self.vocabulary = Vocabulary(self.symbols)

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> "TextDictionary":
        """Make a dictionary of a model's symbols."""
        own = cls()
        for symbol in vocabulary.symbols[own.nspecial :]:
            own.add_symbol(symbol, overwrite=True)
        own.vocabulary = vocabulary
        return own

    def digest(self) -> bytes:
        return self.vocabulary.digest()

    def index(self, symbol: str) -> int:
        """Return a symbol's token. Words that scoring added have no embedding, and are unknown."""
        return self.vocabulary.index(symbol)

    def encode(self, symbols: str) -> Tensor:
        """Convert space-separated symbols to tokens `[L]` that end in `</s>`."""
        return torch.tensor([*map(self.index, filter(None, symbols.split(" "))), EOS])

    @functools.cached_property
    def subword_info(self) -> SubwordInfo:
        return SubwordInfo(self.vocabulary.symbols)

    def text(self, tokens: Tensor | Sequence[int]) -> str:
        return self.vocabulary.text(tokens.tolist() if isinstance(tokens, Tensor) else tokens)

    def string(
        self,
        tensor: Tensor | Sequence[int],
        bpe_symbol: str | None = None,
        escape_unk: bool = False,
        extra_symbols_to_ignore: Any = None,
        unk_string: str | None = None,
        include_eos: bool = False,
        separator: str = " ",
    ) -> str:
        """Decode as fairseq does, but handle byte pieces and placeholders, and stop at `</s>`."""
        if isinstance(tensor, Tensor) and tensor.dim() == 2:
            options = (bpe_symbol, escape_unk, extra_symbols_to_ignore, unk_string, include_eos)
            return "\n".join(self.string(row, *options, separator) for row in tensor)
        tokens = tensor.tolist() if isinstance(tensor, Tensor) else list(tensor)
        if EOS in tokens:
            tokens = tokens[: tokens.index(EOS) + include_eos]
        ignored = {BOS, *(extra_symbols_to_ignore or ())}
        names = {PLACEHOLDER: "<plh>", UNK: unk_string or self.unk_string(escape_unk)}
        shown = (token for token in tokens if token not in ignored)
        symbols = literals.symbols(shown, lambda t: names.get(t) or self[t], self.vocabulary)
        # A bare --remove-bpe names subword-nmt's marks, which pieces do not have.
        if bpe_symbol == "sentencepiece" or (bpe_symbol in _BARE and self.vocabulary.has_pieces):
            return join_pieces(symbols)
        return str(data_utils.post_process(separator.join(symbols), bpe_symbol))
