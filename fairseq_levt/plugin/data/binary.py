"""Writes and reads a data folder through fairseq."""

import re
import shutil
from pathlib import Path

from fairseq.data import data_utils, indexed_dataset
from torch import Tensor

from fairseq_levt.formats.prepared import DATA_FILE


class SplitWriter:
    """One side of one split, such as `train.en-de.de`."""

    def __init__(self, prefix: Path, vocabulary: int) -> None:
        self.prefix = prefix
        self.builder = indexed_dataset.make_builder(f"{prefix}.bin", "mmap", vocabulary)

    def add(self, tokens: Tensor) -> None:
        self.builder.add_item(tokens)

    def close(self) -> None:
        self.builder.finalize(f"{self.prefix}.idx")


def copy_data(source: Path, destination: Path, *, without: re.Pattern[str]) -> None:
    for path in source.iterdir():
        if DATA_FILE.fullmatch(path.name) and not without.match(path.name):
            shutil.copyfile(path, destination / path.name)


def read_older_format(index: Path) -> list[list[int]]:
    """Each line's tokens, without the `</s>`, from --dataset-impl lazy or cached."""
    lines = data_utils.load_indexed_dataset(str(index.with_suffix("")), dataset_impl="lazy")
    return [lines[row][:-1].tolist() for row in range(len(lines))]
