"""Converts a pretrained vocabulary to SentencePiece's notation, and orders it for a corpus."""

import collections
import json
import string
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from fairseq_levt.errors import LevtError
from fairseq_levt.files.arrays import write_arrays
from fairseq_levt.files.prepared import PRETRAINED_FILE
from fairseq_levt.models.pretrained.masked_lm import MaskedLM
from fairseq_levt.text.subwords.pieces import WORD_MARK, byte_pieces
from fairseq_levt.text.subwords.pretrained_tokenizer import (
    TOKENIZER_FILE,
    PretrainedTokenizer,
    is_plain,
)

_SPECIALS = 4
_ASCII = string.ascii_letters + string.digits + string.punctuation
_NEW_PIECE_BIAS = -5.0  # The head never learned to write a piece that the model lacks.


def adopt_vocabulary(
    model: MaskedLM, sentences: Iterable[str], size: int | None, folder: Path
) -> list[str]:
    """Return the pieces, and write the tokeniser and their weights to `folder`.

    The corpus's pieces come first, followed by all others that use only ASCII or the corpus's
    characters. The model reads them all, but writes only the first `size` tokens.
    """
    model.tokenizer.backend_tokenizer.save(str(folder / TOKENIZER_FILE))
    cutter = PretrainedTokenizer(folder / TOKENIZER_FILE)
    own = _own_pieces(model.tokenizer)
    words = collections.Counter(word for line in sentences for word in line.split(" ") if word)
    used = collections.Counter[str]()
    for word, count in words.items():
        for part in cutter.parts(word) if WORD_MARK not in word else ():
            used[part.replace(" ", WORD_MARK)] += count
    letters = {WORD_MARK, *_ASCII, *"".join(used)}
    needed = [*byte_pieces(range(256)), *sorted(letters)]
    if size is not None and size < _SPECIALS + len(needed):
        raise LevtError(f"--vocab-size must be {_SPECIALS + len(needed)} or more for this text.")
    # WordPiece uses one token in `(word` and `( word`; we need a second one without a word mark.
    known = (piece for piece, _ in used.most_common() if piece in own or WORD_MARK + piece in own)
    others = (piece for piece in own if letters.issuperset(piece))
    pieces = list(dict.fromkeys([*needed, *filter(is_plain, known), *others]))
    weights = model.weights | _tables(model, own, pieces)
    arrays = {name: weight.contiguous().numpy() for name, weight in weights.items()}
    shape = model.shape | {"written_tokens": size or 0}
    write_arrays(folder / PRETRAINED_FILE, arrays, {"shape": json.dumps(shape)})
    return pieces


def _own_pieces(tokenizer: Any) -> dict[str, int]:
    """Map each piece of valid text to the pretrained model's token, in the order of the tokens."""
    backend, pieces = tokenizer.backend_tokenizer, dict[str, int]()
    prefix = getattr(backend.model, "continuing_subword_prefix", None)
    specials = set(tokenizer.all_special_ids)
    for symbol, token in sorted(backend.get_vocab(False).items(), key=lambda item: item[1]):
        if prefix:
            text = symbol.removeprefix(prefix) if symbol.startswith(prefix) else " " + symbol
            # WordPiece splits off punctuation first, so it never trained it as a continuation.
            text = text * (text[:1] == " " or any(map(str.isalnum, text)))
        else:  # A decoder drops the space before its first token.
            text = backend.decoder.decode(["a", symbol])[1:]
        body = text.removeprefix(" ")
        is_whole = body.isprintable() and not {" ", "\ufffd", WORD_MARK} & set(body)
        if text and is_whole and token not in specials and is_plain(text):
            pieces.setdefault(text.replace(" ", WORD_MARK), token)
    return pieces


def _tables(model: MaskedLM, own: dict[str, int], pieces: list[str]) -> dict[str, torch.Tensor]:
    tokenizer, table = model.tokenizer, model.weights["embedding.weight"]
    unknown = tokenizer.unk_token_id
    specials = [tokenizer.cls_token_id, tokenizer.pad_token_id, tokenizer.sep_token_id, unknown]
    tokens = [*specials, *(own.get(piece, own.get(WORD_MARK + piece, unknown)) for piece in pieces)]
    rows, bias = table[tokens], model.weights["word_bias"][tokens]
    # One shared offset distinguishes each added piece from its version with a word mark.
    unmarked = torch.randn(table.size(1), generator=torch.Generator().manual_seed(0))
    for row, piece in enumerate(pieces, _SPECIALS):
        if piece in own:
            continue
        if tokens[row] != unknown:
            rows[row] += unmarked * table[tokens[row]].std() / 4
            continue
        bias[row] += _NEW_PIECE_BIAS
        if len(piece) == 1 and (parts := tokenizer.encode(piece, add_special_tokens=False)):
            rows[row] = table[parts].mean(0)
    return {"embedding.weight": rows, "word_bias": bias}
