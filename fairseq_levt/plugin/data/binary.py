"""Writes and reads a data folder through fairseq."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from fairseq.data import data_utils, indexed_dataset
from torch import Tensor

from fairseq_levt.files.prepared import DATA_FILE


class SplitWriter:
    """Writes one side of one split, such as `train.en-de.de`, in fairseq's binary format."""

    def __init__(self, prefix: Path, vocabulary: int) -> None:
        self.prefix = prefix
        self.token_type = indexed_dataset.best_fitting_int_dtype(vocabulary)
        self.file = Path(f"{prefix}.bin").open("wb")  # noqa: SIM115
        self.lengths: list[int] = []

    def add(self, tokens: Tensor) -> None:
        self.add_lines(tokens.numpy(), [len(tokens)])

    def add_lines(self, tokens: np.ndarray, lengths: Iterable[int]) -> None:
        """Add many lines at once, given their concatenated `tokens` and their `lengths`."""
        self.file.write(tokens.astype(self.token_type).tobytes())
        self.lengths += lengths

    def close(self) -> None:
        self.file.close()
        index = indexed_dataset.MMapIndexedDataset.Index
        with index.writer(f"{self.prefix}.idx", self.token_type) as writer:
            writer.write(self.lengths)


def write_side(prefix: Path, vocabulary: int, lines: Iterable[list[int]]) -> None:
    writer = SplitWriter(prefix, vocabulary)
    for line in lines:
        writer.add_lines(np.array(line), [len(line)])
    writer.close()


def copy_data(source: Path, destination: Path, *, without: re.Pattern[str]) -> None:
    for path in source.iterdir():
        if DATA_FILE.fullmatch(path.name) and not without.match(path.name):
            shutil.copyfile(path, destination / path.name)


def read_older_format(index: Path) -> list[list[int]]:
    """Read each line's tokens, without `</s>`, from data in the lazy or cached format."""
    lines = data_utils.load_indexed_dataset(str(index.with_suffix("")), dataset_impl="lazy")
    return [lines[row][:-1].tolist() for row in range(len(lines))]
