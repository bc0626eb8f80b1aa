"""Finds and opens the tokeniser of a data folder or an exported model."""

from pathlib import Path

from fairseq_levt.errors import LevtError
from fairseq_levt.text.subwords.pretrained_tokenizer import TOKENIZER_FILE, PretrainedTokenizer
from fairseq_levt.text.subwords.tokenizer import MODEL_FILE, BaseTokenizer, Tokenizer
from fairseq_levt.text.subwords.vocabulary import Vocabulary

TOKENIZER_FILES = (MODEL_FILE, TOKENIZER_FILE)


def find_tokenizer(folder: Path) -> Path | None:
    return next((folder / name for name in TOKENIZER_FILES if (folder / name).is_file()), None)


def open_tokenizer(path: Path, vocabulary: Vocabulary) -> BaseTokenizer:
    if path.name == TOKENIZER_FILE:
        return PretrainedTokenizer(path, vocabulary.symbols)
    try:
        tokenizer = Tokenizer(path)
        tokenizer.check_fits(vocabulary)
    except UnicodeDecodeError:  # SentencePiece does not check that its pieces are text.
        raise LevtError(f"Cannot read {path} (it is damaged); copy it again.") from None
    return tokenizer
