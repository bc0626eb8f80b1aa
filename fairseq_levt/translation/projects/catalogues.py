"""Fills a PO or XLIFF file, and marks each new translation for review."""

from collections.abc import Iterator
from pathlib import Path

from fairseq_levt.errors import SentenceError
from fairseq_levt.files.catalogues import merging
from fairseq_levt.files.catalogues.accelerators import Accelerators
from fairseq_levt.files.catalogues.catalogue import Catalogue, Pair, UntranslatedEntry
from fairseq_levt.files.catalogues.po import PoCatalogue
from fairseq_levt.files.catalogues.xliff import XliffCatalogue
from fairseq_levt.files.record import Record, State, Text, Unit
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.projects.job import (
    Change,
    Earlier,
    Job,
    Result,
    TranslatedFile,
    kept_change,
    written,
)
from fairseq_levt.translation.projects.messages import MessageTask
from fairseq_levt.translation.translator import Translator


class CatalogueJob(Job):
    def __init__(
        self,
        name: str,
        file_format: str,
        content: bytes | str,
        translator: Translator,
        earlier: Earlier | None = None,
    ) -> None:
        super().__init__(name, translator, earlier)
        content = content.encode() if isinstance(content, str) else content
        kind = PoCatalogue if file_format == "PO" else XliffCatalogue
        self._catalogue: Catalogue = kind(Path(name), self.languages, content)
        self._merged = merging.Merged(content)
        if earlier and earlier.output and earlier.output != content:
            present = kind(Path(earlier.name), self.languages, earlier.output)
            self._merged = merging.merge(self._catalogue, present)
            self._catalogue = kind(Path(earlier.name), self.languages, self._merged.content)
        pairs = (pair for pair in self._catalogue.pairs() if pair.target.strip())
        self._finished = list(map(_as_unit, pairs))
        if earlier:
            self.memory.add(lambda: [*map(_as_unit, self._merged.removed), *self._finished])
        self._tasks: list[tuple[UntranslatedEntry, list[MessageTask]]] = []

    def _segments(self) -> Iterator[Segment]:
        catalogue = self._catalogue
        accelerators = Accelerators(catalogue.sources())
        for entry in [*catalogue.blanks(), *catalogue.outdated()]:
            tasks = []
            for number, source in enumerate(entry.sources):
                pair = (
                    entry.previous[number] if entry.previous else self._merged.previous.get(source)
                )
                previous = _as_unit(pair) if pair else self.memory.find(source, entry.context)
                task = MessageTask(
                    source, entry.formats, accelerators, self.translator, entry.context, previous
                )
                tasks.append(task)
                yield from task.segments
            self._tasks.append((entry, tasks))

    def _finish(self, results: Iterator[Result]) -> TranslatedFile:
        changes = [_filled(entry, tasks, results) for entry, tasks in self._tasks]
        changes += [kept_change(unit.key or "an entry", unit) for unit in self._finished]
        removed = self._merged.removed
        changes += [Change("removed", p.context or "an entry", p.source, p.target) for p in removed]
        # The file says itself where each entry came from, so its record has no units.
        lost = [*self._merged.previous.values(), *removed] * self._merged.drops_entries
        record = Record(earlier=list(map(_as_unit, lost)))
        return TranslatedFile(self.name, self._catalogue.as_bytes(), changes, record)


def _filled(
    entry: UntranslatedEntry, tasks: list[MessageTask], results: Iterator[Result]
) -> Change:
    """Store an entry's translations with a comment on where they came from, and describe them."""
    place, source = entry.name[0].lower() + entry.name[1:], entry.sources[-1]
    texts = [task.take(results) for task in tasks]
    try:
        for text in texts:
            if isinstance(text, SentenceError):
                raise text
        entry.fill(list(map(str, texts)))
    except SentenceError as error:
        return Change("refused", place, source, "", reason=error.reason)
    change = written(place, source, str(texts[-1]), tasks[-1].previous, tasks[-1].translations)
    comment = "machine translation"
    if change.action == "reused":
        comment = "copied from an earlier translation"
    elif change.action == "edited":
        # The old forms are written out, since they may be nowhere else.
        olds = [(t.previous.source.text, t.previous.target.text) for t in tasks if t.previous]
        olds = olds or [(change.previous_source or "", change.previous_text or "")]
        comment = "edited from " + " and ".join(f'"{new}", for "{old}"' for old, new in olds)
    if entry.comment:
        entry.comment(f"{comment}; {change.reason}" if change.reason else comment)
    return change


def _as_unit(pair: Pair) -> Unit:
    return Unit(Text(pair.source), Text(pair.target), State.PERSON, pair.context)
