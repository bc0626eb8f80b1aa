"""Reads parallel text: a file for each language, a table, or a PO, TMX, XLIFF or M2 file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_levt.errors import LevtError
from fairseq_levt.files import bilingual, m2, tsv
from fairseq_levt.text.lines import clean, count_parallel, read_lines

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
        """Yield the wanted columns of a table, which a header may name."""
        width = len(self.suffixes)
        headings = [[name.lower() for name in self.suffixes], ["source", "target", "draft"][:width]]
        columns, has_header = list(range(width)), False
        for number, cells in tsv.read_rows(self.paths[0]):
            names = [cell.lower() for cell in cells]
            if number == 1 and (known := [h for h in headings if set(h) <= set(names)]):
                columns, has_header = list(map(names.index, known[0])), True
                continue
            cells = cells if any(cells) else [""] * (max(columns) + 1)
            if len(cells) <= max(columns) or (any(cells[width:]) and not has_header):
                raise LevtError(
                    f"{self}, line {number} has {len(cells)} columns; give {width}, separated by "
                    f"tabs, or name them in a header: {', '.join(self.suffixes)}."
                )
            yield [cells[column] for column in columns]
