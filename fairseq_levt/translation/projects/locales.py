"""Translates a locale file, or brings its translation up to date key by key."""

import collections
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from fairseq_levt.errors import LevtError, SentenceError
from fairseq_levt.files.catalogues.accelerators import Accelerators
from fairseq_levt.files.locales import merging, plurals
from fairseq_levt.files.locales.entry import Key
from fairseq_levt.files.locales.locale_file import LocaleFile
from fairseq_levt.files.record import Record, State, Text, Unit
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
from fairseq_levt.translation.projects.messages import MessageTask
from fairseq_levt.translation.translator import Translator

_NO_VALUES = ("", '""', "''", "~", "null")


@dataclass
class _Plan:
    """What happens to one message. It is kept, or edited, or else translated."""

    kept: Key | None = None  # where the present file has its translation
    edited: Unit | None = None
    task: MessageTask | None = None


class LocaleJob(Job):
    def __init__(
        self,
        name: str,
        file_format: str,
        content: bytes | str,
        translator: Translator,
        earlier: Earlier | None = None,
    ) -> None:
        super().__init__(name, translator, earlier)
        self._original = LocaleFile(name, file_format, content, self.languages)
        self._source = self._old = self._original.as_template()
        self._present: LocaleFile | None = None
        self._units: dict[Key, Unit] = {}  # the present translations, with their old sources
        if earlier and earlier.output:
            self._present = LocaleFile(earlier.name, file_format, earlier.output, self.languages)
            if self.record:
                self._old = self._original.with_source(self.record.source).as_template()
            self._units = dict(self._present_units(self._present))
            self.memory.add(self._units.values)
        self._plans = self._planned()

    def _present_units(self, present: LocaleFile) -> Iterator[tuple[Key, Unit]]:
        recorded = {unit.key: unit for unit in self.record.units} if self.record else {}
        # A person may have translated a new key in the same commit that added it.
        for key, entry in (self._source.messages | self._old.messages).items():
            ours, source = present.entries.get(key), Text(entry.text or "")
            if not ours or ours.children is not None:
                continue
            target = Text(present.raw(ours) if ours.text is None else ours.text)
            if unit := recorded.get(_shown(key)):
                yield key, unit._replace(source=source).with_target(target)
            elif present.raw(ours) not in _NO_VALUES:
                state = State.UNTRANSLATED if is_a_copy(source.text, target.text) else State.PERSON
                yield key, Unit(source, target, state, _shown(key))

    def _planned(self) -> dict[Key, _Plan]:
        texts = {key: entry.text for key, entry in self._source.messages.items()}
        units = {k: unit for k, unit in self._units.items() if unit.state != State.UNTRANSLATED}
        plans, vacated = {}, collections.defaultdict[str | None, list[Key]](list)
        for key, unit in units.items():
            if texts.get(key) == unit.source.text:
                plans[key] = _Plan(kept=key)
            else:
                vacated[unit.source.text].append(key)
        for key, text in texts.items():
            if key not in plans and vacated[text]:  # Its key was renamed, or its list has shifted.
                plans[key] = _Plan(kept=vacated[text].pop(0))
        taken = {plan.kept for plan in plans.values()}
        return {
            key: plans.get(key) or _Plan(edited=None if key in taken else units.get(key))
            for key in texts
            if not self._is_reshaped(key)
        }

    def _is_reshaped(self, key: Key) -> bool:
        parents = (key[:depth] for depth in range(1, len(key) + 1))
        present = self._present
        return bool(present and any(merging.is_reshaped(k, self._old, present) for k in parents))

    def _segments(self) -> Iterator[Segment]:
        messages = self._source.messages
        accelerators = Accelerators(entry.text or "" for entry in messages.values())
        for key, plan in self._plans.items():
            if plan.kept is None:
                text = messages[key].text or ""
                previous = plan.edited or self.memory.find(text)
                formats = self._source.formats(text)
                if previous:
                    sides = previous.source, previous.target
                    source, target = (Text(self._with_forms(side.text)) for side in sides)
                    previous = previous._replace(source=source, target=target)
                plan.task = MessageTask(
                    self._with_forms(text), formats, accelerators, self.translator, "", previous
                )
                yield from plan.task.segments

    def _with_forms(self, message: str) -> str:
        with contextlib.suppress(SentenceError):  # Its task will refuse it.
            return plurals.with_branches(message, self.languages[1])
        return message

    def _finish(self, results: Iterator[Result]) -> TranslatedFile:
        source, values = self._source, dict[Key, str]()
        changes, record = list[Change](), Record(self._original.source)
        for key, plan in self._plans.items():
            entry = source.messages[key]
            if plan.task:
                raw, unit, change = self._translated(key, plan, plan.task, results)
            else:
                raw, unit = None, self._units[plan.kept or key]._replace(key=_shown(key))
                change = kept_change(unit.key, unit)
            if raw is None and self._present and (plan.kept or plan.edited):
                raw = source.spelling(entry, self._present, self._present.entries[plan.kept or key])
            values[key] = source.raw(entry) if raw is None else raw
            record.units.append(unit)
            changes.append(change)
        result = self._merged(source.with_source(source.with_values(values)))
        if self._present:
            changes += self._account_for_the_rest(self._present, result, record)
        return TranslatedFile(self.name, result.encode(result.source), changes, record)

    def _translated(
        self, key: Key, plan: _Plan, task: MessageTask, results: Iterator[Result]
    ) -> tuple[str | None, Unit, Change]:
        """Return a message's new spelling, or None if it is refused, with its unit and change."""
        entry, place = self._source.messages[key], _shown(key)
        text = entry.text or ""
        try:
            if isinstance(new := task.take(results), SentenceError):
                raise new
            new = self._source.safe_in_place_of(text, new)
            raw = self._source.raw(entry) if new == text else entry.spell(new)
        except SentenceError as error:
            unit = Unit(Text(text), Text(text), State.UNTRANSLATED, place)
            if plan.edited:
                unit = unit._replace(target=plan.edited.target, state=State.OUTDATED)
            return None, unit, Change("refused", place, text, unit.target.text, reason=error.reason)
        meant = self._with_forms(text)
        unit = Unit(Text(text), Text(new), state_after(meant, task.previous), place)
        return raw, unit, written(place, meant, new, task.previous, task.translations)

    def _merged(self, new: LocaleFile) -> LocaleFile:
        """Apply the changes to the present file, and check that every value reads back."""
        if not (present := self._present):
            return new
        old = self._old
        values = {
            key: old.spelling(old.entries[key], present, present.entries[key])
            for key in self._units
            if key in old.messages
        }
        base = old.with_source(old.with_values(values))
        with contextlib.suppress(LevtError):
            result = present.with_source(merging.merge(base, present, new))
            found = {key: entry.text for key, entry in result.entries.items()}
            if all(found.get(key, ...) == new.entries[key].text for key in self._plans):
                return result
        raise LevtError(
            f"{present.name} is laid out so differently from {self.name} that the changes cannot "
            "be merged; give both the same nesting."
        )

    def _account_for_the_rest(
        self, present: LocaleFile, result: LocaleFile, record: Record
    ) -> Iterator[Change]:
        """Report the messages that went, or have no source, and record all that was replaced."""
        kept = {plan.kept for plan in self._plans.values()}
        for key, entry in present.messages.items():
            place, text = _shown(key), entry.text or ""
            unit = self._units.get(key) or Unit(Text(), Text(text), State.PERSON, place)
            now = result.entries.get(key)
            if key not in kept and not (now and now.text == text):
                record.earlier.append(unit)
            if key not in kept and not now:
                yield Change("removed", place, unit.source.text, text)
            elif key not in self._source.entries and key not in kept:
                yield Change("kept", place, "", text)


def _shown(key: Key) -> str:
    return ".".join(name.replace(".", "\\.") if len(key) > 1 else name for name in key if name)
