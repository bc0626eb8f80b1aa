"""Reads PO, XLIFF and TMX files, choosing the format by the file's suffix."""

from collections.abc import Iterator
from pathlib import Path

from fairseq_levt.files import tmx
from fairseq_levt.files.catalogues.accelerators import without_accelerators
from fairseq_levt.files.catalogues.catalogue import Catalogue, Pair
from fairseq_levt.files.catalogues.po import PoCatalogue
from fairseq_levt.files.catalogues.xliff import XliffCatalogue

_CATALOGUES: dict[str, type[Catalogue]] = {
    **dict.fromkeys((".po", ".pot"), PoCatalogue),
    **dict.fromkeys((".xlf", ".xliff", ".sdlxliff", ".mqxliff"), XliffCatalogue),
}


def catalogue_kind(path: str | Path) -> type[Catalogue] | None:
    return _CATALOGUES.get(Path(path).suffix.lower())


def is_bilingual(path: str | Path) -> bool:
    return bool(catalogue_kind(path)) or Path(path).suffix.lower() == ".tmx"


def read_pairs(path: Path, languages: tuple[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the sentence pairs of a file, without the marks of accelerator keys."""
    return (without_accelerators(*pair[:2]) for pair in _read(path, languages))


def read_memory(path: Path, languages: tuple[str, str]) -> Iterator[Pair]:
    """Yield the pairs of a file with their contexts. One with an accelerator also comes without."""
    for pair in _read(path, languages):
        yield pair
        if (plain := without_accelerators(*pair[:2])) != pair[:2]:
            yield Pair(*plain, pair.context)


def _read(path: Path, languages: tuple[str, str]) -> Iterator[Pair]:
    kind = catalogue_kind(path)
    pairs = kind(path, languages).pairs() if kind else tmx.read_pairs(path, languages)
    return (pair for pair in pairs if pair.source.strip() and pair.target.strip())
