"""A project's own translations, as the memory for its new passages."""

from collections.abc import Callable, Iterable

from fairseq_levt.files.memory import Memory
from fairseq_levt.files.record import Unit
from fairseq_levt.text.caching import cached
from fairseq_levt.translation.translator import Translator


class ProjectMemory:
    def __init__(self, translator: Translator) -> None:
        self._preprocessor = translator.preprocessor
        self._readers: list[Callable[[], Iterable[Unit]]] = []

    def add(self, read: Callable[[], Iterable[Unit]]) -> None:
        """Add some units, which are read only if a passage is ever looked up."""
        self._readers.append(read)

    def find(self, source: str, context: str | None = None) -> Unit | None:
        """Return the best match, unless `--memory` has one that is as good."""
        if not self._units:
            return None
        unit, similarity = self._units.get(source), 1.0
        if not unit and self._index:
            if not (match := self._index.nearest(source, self._preprocessor.match_threshold)):
                return None
            unit, similarity = self._units[match.source], match.similarity
        theirs = self._preprocessor.find_match(source, context)
        if unit and theirs and (theirs.similarity > similarity or not unit.is_by_a_person):
            return None
        return unit

    @cached
    def _units(self) -> dict[str, Unit]:
        """The best translation of each source: a person's, and among those the last added."""
        units = (unit for read in self._readers for unit in read())
        whole = (u for u in units if u.source.text and u.target.text and not u.is_joined)
        ranked = sorted(whole, key=lambda unit: unit.is_by_a_person)
        return {unit.source.text: unit for unit in ranked if not unit.is_open}

    @cached
    def _index(self) -> Memory | None:
        """Only people's texts are fuzzy matches. The model gains nothing from its own."""
        pairs = [(s, unit.target.text) for s, unit in self._units.items() if unit.is_by_a_person]
        return Memory.of(pairs, self._preprocessor.protection) if pairs else None
