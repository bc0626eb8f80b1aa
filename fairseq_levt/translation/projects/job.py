"""What the jobs of all formats share. A job does no input or output, and runs no model."""

import abc
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from fairseq_levt.errors import SentenceError
from fairseq_levt.files.record import Record, State, Unit
from fairseq_levt.text.caching import cached
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.projects.memory import ProjectMemory
from fairseq_levt.translation.results import Translation
from fairseq_levt.translation.translator import Translator

Action = Literal["translated", "edited", "reused", "kept", "removed", "left", "refused"]
Result = Translation | SentenceError


@dataclass(frozen=True)
class Change:
    """What a run did with one passage or message."""

    action: Action
    place: str  # its line in the source, or its key
    source: str
    text: str
    previous_source: str | None = None
    previous_text: str | None = None
    confidence: float | None = None  # the geometric mean of its tokens' probabilities
    reason: str | None = None  # why it needs a person


@dataclass
class TranslatedFile:
    name: str
    content: bytes
    changes: list[Change]
    record: Record = field(default_factory=Record)

    @property
    def refusals(self) -> list[str]:
        refused = (change for change in self.changes if change.action == "refused")
        return [f"{self.name}, {change.place} is refused: {change.reason}." for change in refused]


@dataclass
class Earlier:
    """What `--update` finds of a file's last translation."""

    name: str
    output: bytes | None  # None if it is missing or blank
    record: Record | None
    memory: ProjectMemory


class Job(abc.ABC):
    """Translates one file. Translate its `segments`, and give the results to `finish`."""

    def __init__(self, name: str, translator: Translator, earlier: Earlier | None) -> None:
        self.name, self.translator, self.earlier = name, translator, earlier
        self.languages = translator.model.languages
        self.memory = earlier.memory if earlier else ProjectMemory(translator)
        self.record = earlier.record if earlier else None

    @cached
    def segments(self) -> list[Segment]:
        """They are chosen at first use, so that all jobs can add to the memory before that."""
        return list(self._segments())

    def finish(self, results: Iterable[Result]) -> TranslatedFile:
        """Write the file, given a result for each of the `segments`."""
        results = [result for _, result in zip(self.segments, results, strict=True)]
        done = self._finish(iter(results))
        if old := self.record:
            reason = "it was changed in the record, where it has no effect; change the output"
            for unit in old.changed_here:
                place = unit.key or "a passage"
                texts = unit.source.text, unit.target.text
                done.changes.append(Change("left", place, *texts, reason=reason))
            lost = [] if self.earlier and self.earlier.output else old.units
            done.record.earlier[:0] = [*old.earlier, *old.changed_here, *lost]
        in_use = {(unit.source.text, unit.target.text) for unit in done.record.units}
        by_text = {
            (unit.source.text, unit.target.text): unit._replace(is_joined=False)
            for unit in done.record.earlier
            if unit.is_by_a_person and unit.target.text
        }
        done.record.earlier = [unit for texts, unit in by_text.items() if texts not in in_use]
        return done

    @abc.abstractmethod
    def _segments(self) -> Iterable[Segment]: ...

    @abc.abstractmethod
    def _finish(self, results: Iterator[Result]) -> TranslatedFile: ...


def written(
    place: str, source: str, text: str, previous: Unit | None, translations: Sequence[Translation]
) -> Change:
    """Describe a new text, which the model made from nothing or from a `previous` translation."""
    scores = [each.score for each in translations]
    confidence = math.exp(sum(scores) / len(scores)) if scores else None
    old = (previous.source.text, previous.target.text) if previous else None
    if not old and len(translations) == 1 and (match := translations[0].match):
        old = match.source, match.target
    reason = "words may be missing" if any(each.cut for each in translations) else None
    if not old:
        return Change("translated", place, source, text, confidence=confidence, reason=reason)
    if old[0] == source:
        return Change("reused", place, source, text)
    return Change("edited", place, source, text, *old, confidence, reason)


def kept_change(place: str, unit: Unit) -> Change:
    """Describe a translation that stays as it is."""
    if unit.state == State.OUTDATED:
        reason = "its source changed, and it could not be edited; bring it up to date"
        return Change("left", place, unit.source.text, unit.target.text, reason=reason)
    return Change("kept", place, unit.source.text, unit.target.text)


def state_after(source: str, previous: Unit | None) -> State:
    """Return the state of a new text, which says whether it holds a person's words."""
    if previous and previous.source.text == source:
        return previous.state
    return State.EDITED if previous and previous.is_by_a_person else State.MACHINE


def is_a_copy(source: str, target: str) -> bool:
    """Tell if an existing translation is only its source. A short one, as `OK`, may be right."""
    return source == target and len(set(re.findall(r"[^\W\d_]+", source))) > 3
