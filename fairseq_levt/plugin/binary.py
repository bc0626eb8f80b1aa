"""Writes a data folder in fairseq's binary format."""

import re
import shutil
from pathlib import Path

from fairseq.data import indexed_dataset
from torch import Tensor

# Everything that `prepare`, `distill` or fairseq-preprocess leaves in a data folder.
DATA_FILE = re.compile(r"dict\..+\.txt|spm\.model|preprocess\.log|.+\..+-.+\..+\.(bin|idx)")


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
