"""Translates the passages of a document, or brings its translation up to date.

An update compares three texts. The *base* is the old source with the present translations in it,
and *theirs* is the new source with its translations. A three-way merge applies the difference to
the present file, so whatever else a person did to that file stays.
"""

import collections
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from fairseq_levt.errors import SentenceError
from fairseq_levt.files.documents.document import Document
from fairseq_levt.files.documents.passages import Passage
from fairseq_levt.files.record import Record, State, Text, Unit
from fairseq_levt.text import merging
from fairseq_levt.text.lines import plain_spaced
from fairseq_levt.text.linking import link_passages, similarity
from fairseq_levt.text.splicing import line_ending, spliced, with_line_ending
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.projects.job import (
    Change,
    Earlier,
    Job,
    Result,
    TranslatedFile,
    is_a_copy,
    kept_change,
    state_after,
    written,
)
from fairseq_levt.translation.projects.messages import as_previous, joined
from fairseq_levt.translation.results import Translation
from fairseq_levt.translation.translator import Translator

# Without a record, all of a file translates its source. With one, what a person added may be a
# remark, and it must be this like the model's translation, in per cent, to take its place.
_TRANSLATES_THE_SAME = 60
_SENTENCE = 20  # the characters of a short one


class _Page:
    """A document's blocks. Each is a passage with any that lie inside it, as an image's `alt`."""

    def __init__(self, document: Document) -> None:
        self.document, self.blocks = document, list[list[Passage]]()
        for passage in document.passages:
            if not self.blocks or passage.start >= self.blocks[-1][0].end:
                self.blocks.append([])
            self.blocks[-1].append(passage)
        self.texts = [_text_of(block[0]) for block in self.blocks]

    def place(self, number: int) -> range:
        return range(self.blocks[number][0].start, self.blocks[number][0].end)

    def raw(self, number: int) -> str:
        return self.document.source[self.place(number).start : self.place(number).stop]

    def line(self, number: int) -> str:
        return f"line {self.document.line_of(self.blocks[number][0])}"

    def margin(self, number: int) -> str:
        """Return what stands before a block on its line, such as `> `, with all numbers alike."""
        source, start = self.document.source, self.place(number).start
        return re.sub(r"\d", "0", source[source.rfind("\n", 0, start) + 1 : start])

    def replacements(self, raws: Sequence[str | None]) -> list[str | None]:
        """Spread a text for each block over the document's passages."""
        pairs = zip(raws, self.blocks, strict=True)
        return [each for raw, block in pairs for each in (raw, *[None] * (len(block) - 1))]


@dataclass
class _Place:
    """Some blocks of the present file, and those of the old source that they translate."""

    parts: list[int]
    members: list[int]
    has_grown: bool = False  # A person may have put another passage's text into it.

    @property
    def is_simple(self) -> bool:
        return len(self.parts) == len(self.members) == 1


@dataclass
class _Plan:
    """What happens to one block of the new source. It is kept, or else it goes to the model."""

    unit: Unit  # as it will be recorded
    is_kept: bool = False
    old: int | None = None  # the block of the old source whose place it takes
    place: _Place | None = None  # of its present translation
    previous: list[Unit | None] = field(default_factory=list)  # for each of its passages
    raw: str | None = None  # what the model made of it
    changes: list[Change] = field(default_factory=list)


class DocumentJob(Job):
    def __init__(
        self,
        name: str,
        file_format: str,
        content: bytes | str,
        translator: Translator,
        earlier: Earlier | None = None,
    ) -> None:
        super().__init__(name, translator, earlier)
        self._format = file_format
        self._source = self._old = self._page(name, content, self.languages)
        self._plans = [_Plan(Unit(text, text, State.UNTRANSLATED)) for text in self._source.texts]
        self._present: _Page | None = None
        self._units: list[Unit] = []  # for each block of the old source, as it is translated now
        self._places: dict[int, _Place] = {}  # by those blocks
        if earlier and earlier.output:
            self._present = self._page(earlier.name, earlier.output, (self.languages[1],) * 2)
            if self.record:
                self._old = self._page(name, self.record.source, self.languages)
                self._find_translations(self.record, self._present)
                self._follow_source(self._present)
                self.memory.add(lambda: self._units)

    def _page(self, name: str, content: bytes | str, languages: tuple[str, str]) -> _Page:
        if isinstance(content, str):
            return _Page(Document(name, self._format, content, languages))
        return _Page(Document(name, self._format, languages=languages, content=content))

    def _find_translations(self, record: Record, present: _Page) -> None:
        """Find each recorded translation in the present file, whatever a person did to it."""
        recorded = collections.defaultdict[str, collections.deque[Unit]](collections.deque)
        for unit in record.units:
            recorded[unit.source.text].append(unit)
        self._units = [
            recorded[text.text].popleft()._replace(source=text)
            if recorded[text.text]
            else Unit(text, Text(), State.UNTRANSLATED)
            for text in self._old.texts
        ]
        sharing = dict[int | str, list[int]]()  # Units that a person joined have one translation.
        for number, unit in enumerate(self._units):
            if unit.target.text:
                sharing.setdefault(unit.target.text if unit.is_joined else number, []).append(
                    number
                )
        groups = list(sharing.values())
        targets = [self._units[group[0]].target.text for group in groups]
        added = {unit.target.text for unit in recorded[""]}.difference(targets)
        free = [at for at, text in enumerate(present.texts) if text.text not in added]
        for link in link_passages(targets, [present.texts[at].text for at in free]):
            members = [member for at in link.old for member in groups[at]]
            parts = [free[at] for at in link.new]
            if len(link.old) == 1 and len(parts) == len(members):  # A join may be split again.
                pairs = zip(parts, members, strict=True)
                self._places |= {member: _Place([part], [member]) for part, member in pairs}
            else:
                self._places |= dict.fromkeys(members, _Place(parts, members))
        for number, unit in enumerate(self._units):
            if place := self._places.get(number):
                size = sum(len(present.texts[part].text) for part in place.parts)
                place.has_grown = size > len(unit.target.text) + _SENTENCE
                self._units[number] = _at_place(unit, place, present)
            elif unit.target.text:
                self._units[number] = unit.with_target(Text())

    def _follow_source(self, present: _Page) -> None:
        """Plan each block of the new source by what it was in the old one."""
        sides = ([text.text for text in page.texts] for page in (self._old, self._source))
        unchanged = set[int]()
        for link in link_passages(*sides):
            units, plan = [self._units[at] for at in link.old], self._plans[link.new[0]]
            places = [self._places.get(at) for at in link.old]
            is_editable = all(place and place.is_simple for place in places)
            is_translated = all(unit.state != State.UNTRANSLATED for unit in units)
            if len(link.old) + len(link.new) > 2:  # The source split or joined its passages.
                if is_editable and is_translated:
                    whole = max(units, key=lambda unit: unit.is_by_a_person)._replace(
                        source=joined([unit.source for unit in units]),
                        target=joined([unit.target for unit in units]),
                    )
                    for at in link.new:
                        self._plans[at].previous = [whole]
            elif link.is_alike:
                plan.old, plan.place = link.old[0], places[0]
                # An attribute's text has its quotes, which it must lose if it becomes a paragraph.
                is_spelled_alike = self._old.raw(plan.old)[0] == self._source.raw(link.new[0])[0]
                if is_spelled_alike and units[0].source.text == plan.unit.source.text:
                    unchanged.add(plan.old)
                    plan.is_kept = is_translated or bool(plan.place and not is_editable)
                elif plan.place and not is_editable:
                    plan.is_kept = True
                elif plan.place and is_translated:
                    plan.previous = self._previous_passages(plan, plan.place, present)
                if plan.is_kept:
                    plan.unit = units[0]._replace(source=plan.unit.source)
        for plan in self._plans:
            if plan.is_kept and plan.place and not unchanged.issuperset(plan.place.members):
                plan.unit = plan.unit._replace(state=State.OUTDATED)

    def _previous_passages(self, plan: _Plan, place: _Place, present: _Page) -> list[Unit | None]:
        unit, old = self._units[place.members[0]], self._old.blocks[place.members[0]]
        inner = zip(old[1:], present.blocks[place.parts[0]][1:], strict=False)
        pairs = (unit._replace(source=_text_of(a), target=_text_of(b)) for a, b in inner)
        return [unit, *pairs]

    def _segments(self) -> Iterator[Segment]:
        for plan, block in zip(self._plans, self._source.blocks, strict=True):
            given, plan.previous = plan.previous, []
            for number, passage in enumerate(() if plan.is_kept else block):
                prose = passage.prose
                unit = given[number] if number < len(given) else self.memory.find(prose.text)
                plan.previous.append(unit)
                previous = as_previous(unit.source, unit.target) if unit else None
                yield Segment(prose.text, protected=prose.protected, previous=previous)

    def _finish(self, results: Iterator[Result]) -> TranslatedFile:
        source, present = self._source, self._present
        self._write(results)
        raws = [plan.raw for plan in self._plans]
        changes, record = list[Change](), Record(source.document.source)
        if present:
            self._adopt(present)
            text, conflicts = self._merged(present)
            content = present.document.encode(text)
            reason = "a person changed the same line in the output; bring it up to date"
            changes += [Change("left", "a line", line, "", reason=reason) for line in conflicts]
            changes += self._account_for_the_rest(present, text, record)
        else:
            content = source.document.as_bytes(source.replacements(raws))
        for number, plan in enumerate(self._plans):
            changes += plan.changes or [kept_change(source.line(number), plan.unit)]
        if self.earlier:
            record.units[:0] = self._as_read_back(content)
        return TranslatedFile(self.name, content, changes, record)

    def _write(self, results: Iterator[Result]) -> None:
        """Spell each new translation. One that is refused, or may be cut, is not written."""
        source, replacements = self._source, list[str | None]()
        for number, (plan, block) in enumerate(zip(self._plans, source.blocks, strict=True)):
            own: list[str | None] = [None] * len(block)
            for at, previous in enumerate(plan.previous):
                text, line, result = block[at].prose.text, source.line(number), next(results)
                try:
                    if isinstance(result, SentenceError):
                        raise result
                    own[at] = _spelled(block[at], result)
                except SentenceError as error:
                    plan.changes.append(Change("refused", line, text, text, reason=error.reason))
                    continue
                plan.changes.append(written(line, text, result.text, previous, [result]))
                if not at:
                    state = state_after(text, previous)
                    plan.unit = plan.unit._replace(target=Text(result.text), state=state)
            replacements += own
        raws = iter(source.document.passage_texts(replacements))
        for plan, block in zip(self._plans, source.blocks, strict=True):
            raw, *_ = itertools.islice(raws, len(block))
            if plan.place and plan.unit.state == State.UNTRANSLATED and not plan.is_kept:
                old = self._units[plan.place.members[0]]
                state = old.state if old.state == State.UNTRANSLATED else State.OUTDATED
                plan.is_kept, plan.unit = True, old._replace(source=plan.unit.source, state=state)
            plan.raw = None if plan.is_kept else raw

    def _adopt(self, present: _Page) -> None:
        """Keep a person's translation of a new passage, found by its likeness to the model's."""
        taken = {part for place in self._places.values() for part in place.parts}
        known = {unit.target.text for unit in self.record.units} if self.record else set()
        texts = {at: each.text for at, each in enumerate(present.texts) if at not in taken}
        free = [at for at, text in texts.items() if text not in known]
        new = [at for at, plan in enumerate(self._plans) if not (plan.is_kept or plan.place)]
        units, theirs = [self._plans[at].unit for at in new], [texts[at] for at in free]
        copies = set(theirs)  # An untranslated passage is more like its source.
        ours = [u.source.text if u.source.text in copies else u.target.text for u in units]
        for link in link_passages(ours, theirs):
            if self.record and similarity(ours, theirs, link) < _TRANSLATES_THE_SAME:
                continue
            place = _Place([free[k] for k in link.new], [new[k] for k in link.old])
            for member in place.members:
                plan = self._plans[member]
                unit = _at_place(plan.unit._replace(target=Text()), place, present)
                plan.place = place
                if not (place.is_simple and is_a_copy(unit.source.text, unit.target.text)):
                    plan.unit, plan.is_kept, plan.raw, plan.changes = unit, True, None, []
        for number, plan in enumerate(() if self.record else self._plans):
            plan.old = number

    def _merged(self, present: _Page) -> merging.Merged:
        old, source = self._old, self._source
        base = list(map(merging.absent, range(len(old.blocks))))
        theirs, edits, shown = list[str](), list[tuple[range, str]](), set[int]()
        for number, place in self._places.items():
            if place.is_simple and not place.has_grown:  # Only this goes when its source does.
                base[number] = present.raw(place.parts[0])
        for number, plan in enumerate(self._plans):
            first = plan.place.parts[0] if plan.place else None
            raw = plan.raw or merging.absent(len(base) + number if plan.old is None else plan.old)
            if first is not None and plan.raw:
                raw = with_line_ending(raw, line_ending(present.document.source))
                edits.append((present.place(first), raw))
            elif first is not None and plan.old is not None and first not in shown:
                raw = present.raw(first)
                shown.add(first)
            if first is not None and plan.old is not None:
                base[plan.old] = raw
                # The wrapped lines of a quotation start with `>`, which a heading must not keep.
                if source.document.is_markdown and old.margin(plan.old) != source.margin(number):
                    raw = re.sub(r"[ \t\r]*\n[ \t>]*", " ", raw)
            elif first is not None and plan.raw:
                raw = merging.absent(len(base) + number)
            theirs.append(raw)
        return merging.merge(
            old.document.as_text(old.replacements(base)),
            spliced(present.document.source, edits),
            source.document.as_text(source.replacements(theirs)),
            needed=[plan.raw for plan in self._plans if plan.raw and not plan.place],
            splits_tags=self._format == "html",
        )

    def _account_for_the_rest(self, present: _Page, text: str, record: Record) -> Iterator[Change]:
        """Report the present blocks that have no source now, and record all that was replaced."""
        used = {part for plan in self._plans if plan.place for part in plan.place.parts}
        kept = {plan.old for plan in self._plans if plan.is_kept}
        record.earlier += [unit for at, unit in enumerate(self._units) if at not in kept]
        sources = {part: at for at, place in self._places.items() for part in place.parts}
        known = {unit.target.text for unit in self.record.units} if self.record else set()
        new = "\0".join(plan.raw for plan in self._plans if plan.raw and not plan.place)
        for at, own in enumerate(present.texts):
            if at in used:
                continue
            line, old = f"{present.line(at)} of the output", sources.get(at)
            source = "" if old is None else self._units[old].source.text
            # The same words may also stand somewhere else, or in a new translation.
            counts = [each.count(present.raw(at)) for each in (present.document.source, text, new)]
            if old is not None and counts[1] - counts[2] < counts[0]:
                yield Change("removed", line, source, own.text)
                continue
            record.units.append(Unit(Text(), own, State.PERSON))
            if old is None and own.text in known:
                yield Change("kept", line, "", own.text)
            else:
                reason = "it translates nothing in the source; delete it unless you want it"
                yield Change("left", line, source, own.text, reason=reason)

    def _as_read_back(self, content: bytes) -> Iterator[Unit]:
        """Yield the units, with each new translation as the next run will read it."""
        texts: Mapping[str, Text] = {}
        if any(plan.raw for plan in self._plans):
            page = self._page(self.name, content, (self.languages[1],) * 2)
            texts = {plain_spaced(page.raw(at)): text for at, text in enumerate(page.texts)}
        users = collections.Counter(id(plan.place) for plan in self._plans if plan.place)
        for plan in self._plans:
            target = texts.get(plain_spaced(plan.raw or ""), plan.unit.target)
            yield plan.unit._replace(target=target, is_joined=users[id(plan.place)] > 1)


def _text_of(passage: Passage) -> Text:
    return Text(passage.prose.text, tuple(passage.prose.protected))


def _at_place(unit: Unit, place: _Place, present: _Page) -> Unit:
    target = joined([present.texts[part] for part in place.parts])
    return unit.with_target(target)._replace(is_joined=len(place.members) > 1)


def _spelled(passage: Passage, translation: Translation) -> str | None:
    if passage.prose.is_unchanged(translation.text):
        return None
    if translation.cut:
        raise SentenceError(0, "the model may have left out words; split its longest sentence")
    return passage.write(passage.prose, translation.text, translation.protected or ())
