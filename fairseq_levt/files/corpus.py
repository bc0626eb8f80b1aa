"""Reads parallel text: a file for each language, a table, or a PO, TMX, XLIFF or M2 file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_levt.errors import LevtError
from fairseq_levt.files import bilingual, m2
from fairseq_levt.text.lines import clean, count_parallel, raw_lines, read_lines

_TABLE_ENDINGS = (".tsv", ".tsv.gz")


class Corpus:
    """A parallel corpus, read from disk each time that its rows are needed."""

    def __init__(self, name: str, suffixes: Sequence[str]) -> None:
        """Open the files `name.SUFFIX`, or one file `name` with a column for each suffix."""
        self.suffixes = suffixes
        self.prefix = name
        paths = [self.beside(suffix) for suffix in suffixes]
        self.is_table = not paths[0].exists() and (
            name.lower().endswith((*_TABLE_ENDINGS, *m2.ENDINGS))
            or bilingual.is_bilingual(name)
            or Path(name).is_file()
        )
        self.paths = [Path(name)] if self.is_table else paths

    def __str__(self) -> str:
        return " and ".join(map(str, self.paths[:2]))

    def beside(self, suffix: str) -> Path:
        """Return the path of the file with this suffix, which may be gzipped."""
        plain, packed = Path(f"{self.prefix}.{suffix}"), Path(f"{self.prefix}.{suffix}.gz")
        return packed if packed.exists() and not plain.exists() else plain

    def count(self) -> int:
        """Check all the text, and return its number of rows."""
        return sum(1 for _ in self.rows()) if self.is_table else count_parallel(self.paths)

    def rows(self) -> Iterator[Sequence[str]]:
        """Yield each row as cleaned sentences, one for each suffix."""
        is_m2 = self.prefix.lower().endswith(m2.ENDINGS)
        if self.is_table and (is_m2 or bilingual.is_bilingual(self.prefix)):
            if len(self.suffixes) > 2:
                raise LevtError(f"{self} cannot hold drafts; give them in plain files or a table.")
            path, languages = self.paths[0], (self.suffixes[0], self.suffixes[1])
            pairs = m2.read_pairs(path) if is_m2 else bilingual.read_pairs(path, languages)
            return (list(map(clean, pair)) for pair in pairs)
        if self.is_table:
            return self._table_rows()
        return zip(*map(read_lines, self.paths), strict=True)

    def column(self, index: int) -> Iterator[str]:
        return (
            (row[index] for row in self.rows()) if self.is_table else read_lines(self.paths[index])
        )

    def _table_rows(self) -> Iterator[Sequence[str]]:
        """Yield a table's rows, without a header. Quotes are removed if every cell has them."""
        is_quoted = all(_is_quoted(cell) for row in self._cells() for cell in row if cell)
        order = range(len(self.suffixes))
        headings = [[name.lower() for name in self.suffixes], ["source", "target", "draft"]]
        columns = list(order)
        for number, row in enumerate(self._cells(), 1):
            cells = [clean(cell[1:-1].replace('""', '"')) for cell in row] if is_quoted else row
            names = [cell.lower() for cell in cells]
            known = (h for h in headings if sorted(h[: len(order)]) == sorted(names))
            if number == 1 and (heading := next(known, None)):
                columns = [names.index(heading[index]) for index in order]
            else:
                yield [cells[column] for column in columns]

    def _cells(self) -> Iterator[list[str]]:
        width = len(self.suffixes)
        for number, line in enumerate(raw_lines(self.paths[0]), 1):
            cells = [clean(cell) for cell in line.split("\t")] if clean(line) else [""] * width
            if len(cells) < width or any(cells[width:]):
                raise LevtError(
                    f"{self}, line {number} has {len(cells)} columns; give {width}, "
                    f"separated by tabs: {', '.join(self.suffixes)}."
                )
            yield cells[:width]


def _is_quoted(cell: str) -> bool:
    return len(cell) > 1 and cell[0] == cell[-1] == '"'
