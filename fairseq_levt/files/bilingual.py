"""Reads PO, XLIFF and TMX files, choosing the format by the file's suffix."""

from collections.abc import Iterator
from pathlib import Path

from fairseq_levt.files import tmx
from fairseq_levt.files.catalogue import Catalogue
from fairseq_levt.files.po import PoCatalogue
from fairseq_levt.files.xliff import XliffCatalogue

_CATALOGUES: dict[str, type[Catalogue]] = {
    **dict.fromkeys((".po", ".pot"), PoCatalogue),
    **dict.fromkeys((".xlf", ".xliff", ".sdlxliff", ".mqxliff"), XliffCatalogue),
}


def catalogue_kind(path: str | Path) -> type[Catalogue] | None:
    return _CATALOGUES.get(Path(path).suffix.lower())


def is_bilingual(path: str | Path) -> bool:
    return bool(catalogue_kind(path)) or Path(path).suffix.lower() == ".tmx"


def read_pairs(path: Path, languages: tuple[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the sentence pairs of a file unchanged, skipping those with an empty side."""
    kind = catalogue_kind(path)
    pairs = kind(path, languages).pairs() if kind else tmx.read_pairs(path, languages)
    return (pair for pair in pairs if pair[0].strip() and pair[1].strip())
