"""Reads a data folder's splits, in fairseq's memory-mapped format, without fairseq."""

import dataclasses
import json
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fairseq_levt.errors import LevtError
from fairseq_levt.text.lines import raw_lines
from fairseq_levt.text.markup.spans import Protection

# Everything that `prepare`, `distill` or fairseq-preprocess leaves in a data folder.
DATA_FILE = re.compile(
    r"dict\..+\.txt|spm\.model|tokenizer\.json|pretrained\.safetensors|protect\.json"
    r"|preprocess\.log|.+\..+-.+\..+\.(bin|idx)"
)
PRETRAINED_FILE = "pretrained.safetensors"  # the initial weights of `levt_pretrained`
PROTECTION_FILE = "protect.json"
# The suffixes of a split's extra files: each pair's fuzzy match, and the text without masks.
MATCH_SIDES = ("match_source", "match_target")
UNMASKED = "unmasked_"
SPECIAL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")  # the first tokens of every fairseq dictionary
_REPEATED = " #fairseq:overwrite"  # marks a duplicate symbol in a dictionary file

# An index starts with a signature, a version, the code of the tokens' type and a count of lines.
# Each line's length follows as int32, and then each line's offset as int64.
_HEADER = struct.Struct("<9sQBQ")
_SIGNATURE = b"MMIDIDX\0\0"
_TOKEN_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}


def read_protection(folder: Path) -> Protection:
    path = folder / PROTECTION_FILE
    try:
        return Protection.from_json(json.loads(path.read_bytes()) if path.exists() else None)
    except (ValueError, LookupError, TypeError):
        raise LevtError(f"{path} is damaged; copy or prepare the data again.") from None


def write_protection(folder: Path, protection: Protection) -> None:
    (folder / PROTECTION_FILE).write_text(json.dumps(dataclasses.asdict(protection)) + "\n")


def read_symbols(dictionary: Path) -> list[str]:
    """Read a fairseq dictionary, and return its symbols in the order of their tokens."""
    entries = (line.rstrip().removesuffix(_REPEATED) for line in raw_lines(dictionary))
    return [*SPECIAL_SYMBOLS, *(entry.rpartition(" ")[0] for entry in entries)]


def write_symbols(dictionary: Path, symbols: Sequence[str]) -> None:
    """Write a dictionary of all `symbols`, which start with the special ones."""
    seen, entries = set(SPECIAL_SYMBOLS), []
    for symbol in symbols[len(SPECIAL_SYMBOLS) :]:
        entries.append(f"{symbol} 1{_REPEATED if symbol in seen else ''}\n")
        seen.add(symbol)
    dictionary.write_text("".join(entries), encoding="utf-8")


def find_index(folder: Path, split: str, languages: tuple[str, str], suffix: str) -> Path | None:
    """Find the index file of one side of a split, in either translation direction."""
    names = (f"{split}.{'-'.join(pair)}.{suffix}.idx" for pair in (languages, languages[::-1]))
    return next((folder / name for name in names if (folder / name).exists()), None)


def is_memory_mapped(index: Path) -> bool:
    """Return whether an index is in the memory-mapped format, or is too truncated to tell."""
    with index.open("rb") as file:
        return _SIGNATURE.startswith(file.read(len(_SIGNATURE)))


def line_lengths(index: Path) -> np.ndarray:
    """Return each line's length, with `</s>`. Raise an error if the files are truncated."""
    return _layout(index)[1]


def read_sentences(index: Path, at_most: int | None = None) -> list[list[int]]:
    """Read each line's tokens without `</s>`, or only `at_most` evenly spaced lines."""
    return [tokens.tolist() for tokens in map_sentences(index, at_most)]


def map_sentences(index: Path, at_most: int | None = None) -> Iterator[np.ndarray]:
    """Yield the lines that `read_sentences` gives as views of the file, which take less memory."""
    token_type, lengths = _layout(index)
    tokens = np.asarray(np.memmap(index.with_suffix(".bin"), token_type, "r"))
    ends, count = lengths.cumsum(), min(len(lengths), at_most or len(lengths))
    rows = (number * len(lengths) // count for number in range(count))
    return (tokens[ends[row] - lengths[row] : ends[row] - 1] for row in rows)


def _layout(index: Path) -> tuple[np.dtype, np.ndarray]:
    def check(path: Path, *, is_whole: bool) -> None:
        if not is_whole:
            raise LevtError(f"{path} is cut short or damaged; copy or prepare the data again.")

    with index.open("rb") as file:
        header = file.read(_HEADER.size)
    check(index, is_whole=len(header) == _HEADER.size)
    _, _, code, count = _HEADER.unpack(header)
    check(
        index, is_whole=code in _TOKEN_TYPES and index.stat().st_size >= _HEADER.size + 12 * count
    )
    token_type = np.dtype(_TOKEN_TYPES[code])
    lengths = np.fromfile(index, "<i4", count, offset=_HEADER.size)
    tokens = index.with_suffix(".bin")
    size = int(lengths.sum(dtype=np.int64)) * token_type.itemsize
    check(tokens, is_whole=tokens.exists() and tokens.stat().st_size == size)
    return token_type, lengths
