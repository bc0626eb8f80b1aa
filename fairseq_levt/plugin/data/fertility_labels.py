"""Writes the fertility labels of a data folder's splits, and aligns them with eflomal."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from fairseq.data import data_utils

from fairseq_levt.errors import LevtError
from fairseq_levt.plugin.data.binary import SplitWriter
from fairseq_levt.text.alignments import fertilities, parse_links

SUFFIX = "fertility"
_LARGEST = 1 << 15  # Used as the vocabulary size, which decides the stored integer type.


def load_aligner(purpose: str) -> Any:
    try:
        import eflomal
    except ImportError:
        raise LevtError(f"{purpose} needs eflomal; run `pip install eflomal`.") from None
    return eflomal.Aligner()


def write(folder: Path, split: str, source: str, target: str, rows: Iterable[list[int]]) -> None:
    writer = SplitWriter(folder / f"{split}.{source}-{target}.{SUFFIX}", _LARGEST)
    for row in rows:
        writer.add(torch.tensor(row))
    writer.close()


def align(folder: Path, splits: Sequence[str], source: str, target: str) -> None:
    """Aligns the tokens of the prepared `splits`, all together."""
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
