"""Reads PO, XLIFF and TMX files, choosing the format by the file's suffix."""

from collections.abc import Callable, Iterator
from pathlib import Path

from fairseq_levt.files import inline, tmx
from fairseq_levt.files.catalogues.accelerators import without_accelerators
from fairseq_levt.files.catalogues.catalogue import Catalogue, Pair
from fairseq_levt.files.catalogues.po import PoCatalogue
from fairseq_levt.files.catalogues.xliff import XliffCatalogue
from fairseq_levt.files.formats import CATALOGUE_FORMATS

_CATALOGUES: dict[str, type[Catalogue]] = {"PO": PoCatalogue, "XLIFF": XliffCatalogue}


def catalogue_kind(path: str | Path) -> type[Catalogue] | None:
    return _CATALOGUES.get(CATALOGUE_FORMATS.get(Path(path).suffix.lower(), ""))


def is_bilingual(path: str | Path) -> bool:
    return bool(catalogue_kind(path)) or Path(path).suffix.lower() == ".tmx"


def read_pairs(path: Path, languages: tuple[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the sentence pairs of a file, without the marks of accelerator keys."""
    pairs = _read(path, languages, tmx.read_pairs)
    return (without_accelerators(*pair[:2]) for pair in pairs)


def read_memory(path: Path, languages: tuple[str, str]) -> Iterator[Pair]:
    """Yield the pairs of a file with their contexts. Of those with one source, the last is best.

    A pair with an accelerator or inline codes also comes without them, to match plain text.
    """
    pairs = list(_read(path, languages, tmx.read_memory))
    for pair in pairs:
        plain = without_accelerators(*pair[:2])
        if catalogue_kind(path) is not PoCatalogue:
            plain = inline.without_codes(plain[0]), inline.without_codes(plain[1])
        if plain != pair[:2] and all(map(str.strip, plain)):
            yield Pair(*plain, pair.context)
    yield from pairs


def _read(
    path: Path,
    languages: tuple[str, str],
    read_tmx: Callable[[Path, tuple[str, str]], Iterator[Pair]],
) -> Iterator[Pair]:
    kind = catalogue_kind(path)
    pairs = kind(path, languages).pairs() if kind else read_tmx(path, languages)
    return (pair for pair in pairs if pair.source.strip() and pair.target.strip())
