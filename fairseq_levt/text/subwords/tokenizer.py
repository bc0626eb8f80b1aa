"""Trains and applies SentencePiece models, losing nothing of the text but its spacing."""

import abc
from collections.abc import Iterator, Sequence
from pathlib import Path

import sentencepiece

from fairseq_levt.errors import LevtError
from fairseq_levt.text.lines import MAX_LINE_BYTES, NO_BREAK_SPACES, clean, plain_spaced
from fairseq_levt.text.subwords.pieces import WORD_MARK, byte_pieces, join_pieces
from fairseq_levt.text.subwords.vocabulary import Vocabulary

MODEL_FILE = "spm.model"
# Replaces a literal `▁`, which SentencePiece would read as a space. Cleaned text never has it.
_STAND_IN, _STAND_IN_PIECE = "\x1f", "<0x1F>"


class BaseTokenizer(abc.ABC):
    """The interface of tokenisers. `encode` and `decode` work as in fairseq's BPE classes."""

    path: Path

    @abc.abstractmethod
    def pieces(self, text: str, *, starts_word: bool = True) -> list[str]:
        """Split text into pieces. The first has a word mark only if `starts_word` is true."""

    def encode(self, text: str) -> str:
        return " ".join(self.pieces(text))

    def decode(self, pieces: str) -> str:
        # With --post-process, fairseq passes text that is already joined.
        return join_pieces(pieces.split(" ")) if WORD_MARK in pieces else pieces


class Tokenizer(BaseTokenizer):
    def __init__(self, model: Path) -> None:
        self.path = model
        try:
            self.processor = sentencepiece.SentencePieceProcessor(model_file=str(model))
        except (OSError, RuntimeError):
            raise LevtError(
                f"Cannot read the SentencePiece model {model}; "
                "give the one that `fairseq-levt prepare` wrote."
            ) from None
        # Older vocabularies lack no-break spaces, because they were replaced by plain spaces.
        self.keeps_no_break_spaces = all(map(self.has_piece, NO_BREAK_SPACES))

    def has_piece(self, piece: str) -> bool:
        return not self.processor.is_unknown(self.processor.piece_to_id(piece))

    def pieces(self, text: str, *, starts_word: bool = True) -> list[str]:
        text = clean(text if self.keeps_no_break_spaces else plain_spaced(text))
        pieces = self.processor.encode(text.replace(WORD_MARK, _STAND_IN), out_type=str)
        if pieces and not starts_word:
            rest = pieces[0].removeprefix(WORD_MARK)
            pieces[:1] = [rest] if rest and self.has_piece(rest) else list(rest)
        if _STAND_IN_PIECE not in pieces:
            return list(pieces)
        mark = byte_pieces(WORD_MARK.encode())
        return [p for piece in pieces for p in (mark if piece == _STAND_IN_PIECE else [piece])]

    def vocabulary(self) -> list[str]:
        """List all pieces but the control symbols and `<unk>`."""
        model, indices = self.processor, list(range(len(self.processor)))
        kinds = zip(indices, model.is_control(indices), model.is_unknown(indices), strict=True)
        return list(model.id_to_piece([at for at, control, unk in kinds if not (control or unk)]))

    def check_fits(self, vocabulary: Vocabulary) -> None:
        """Raise an error if this tokenizer is not the one that `vocabulary` was made with."""
        own = set(self.vocabulary())
        listed = {symbol for symbol in vocabulary.symbols if symbol.startswith(WORD_MARK)}
        # `prepare` lists every piece, bytes too; fairseq-preprocess only those that occur.
        is_complete = all(piece in vocabulary.tokens for piece in byte_pieces(bytes(range(256))))
        if listed - own or (is_complete and own.difference(vocabulary.tokens)) or not listed:
            raise LevtError(
                f"{self.path} does not belong to this model's dictionary; "
                "use the SentencePiece model that the training data was prepared with."
            )


def train_tokenizer(
    sentences: Iterator[str], vocabulary_size: int, model: Path, symbols: Sequence[str] = ()
) -> None:
    """Learn a BPE model from cleaned text. A small corpus gives a smaller vocabulary.

    Each of the `symbols` is a piece, and part of no other. All `sentences` are held in memory.
    """
    failures: list[BaseException] = []

    def watched() -> Iterator[str]:
        """Record the reader's errors and Ctrl-C, which SentencePiece would report as its own."""
        try:
            yield from sentences
        except (Exception, KeyboardInterrupt) as failure:
            failures.append(failure)
            raise

    with model.open("wb") as writer:
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=watched(),
                model_writer=writer,
                model_type="bpe",
                # fairseq adds <pad> to SentencePiece's three special pieces.
                vocab_size=vocabulary_size - 1,
                hard_vocab_limit=False,
                character_coverage=1.0,
                byte_fallback=True,
                user_defined_symbols=[*NO_BREAK_SPACES, *symbols],
                normalization_rule_name="identity",
                max_sentence_length=MAX_LINE_BYTES,
                minloglevel=2,
            )
        except RuntimeError as error:
            if failures:
                raise failures[0] from None
            raise LevtError(
                f"SentencePiece could not learn {vocabulary_size} pieces; --vocab-size must exceed "
                f"{262 + len(symbols)} plus the number of distinct characters. It said: {error}"
            ) from None
