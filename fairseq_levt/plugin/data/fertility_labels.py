"""Writes the fertility labels of a data folder's splits, and aligns them with eflomal."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fairseq.data import data_utils

from fairseq_levt.errors import import_extra
from fairseq_levt.plugin.data.binary import write_side
from fairseq_levt.text.alignments import fertilities, parse_links

SUFFIX = "fertility"
_LARGEST = 1 << 15  # Used as the vocabulary size, which decides the stored integer type.


def load_aligner(purpose: str) -> Any:
    return import_extra("eflomal", "eflomal", purpose).Aligner()


def write(folder: Path, split: str, source: str, target: str, rows: Iterable[list[int]]) -> None:
    write_side(folder / f"{split}.{source}-{target}.{SUFFIX}", _LARGEST, rows)


def align(folder: Path, splits: Sequence[str], source: str, target: str) -> None:
    """Align the tokens of the prepared `splits`, all together."""
    sources, targets = (
        [
            data_utils.load_indexed_dataset(str(folder / f"{split}.{source}-{target}.{side}"))
            for split in splits
        ]
        for side in (source, target)
    )
    with tempfile.NamedTemporaryFile("r") as links:
        load_aligner("Aligning").align(_lines(sources), _lines(targets), links.name)
        for split, ours, theirs in zip(splits, sources, targets, strict=True):
            rows = (
                fertilities(parse_links(links.readline()), int(size) - 1, int(other) - 1)
                for size, other in zip(ours.sizes, theirs.sizes, strict=True)
            )
            write(folder, split, source, target, rows)


def _lines(datasets: Sequence[Any]) -> Iterator[str]:
    for data in datasets:
        for row in range(len(data)):
            yield " ".join(map(str, data[row][:-1].tolist()))
