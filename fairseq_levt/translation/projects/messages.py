"""Takes one message of a catalogue or a locale file to the model, and back."""

import contextlib
from collections.abc import Iterator, Sequence

from rapidfuzz import fuzz

from fairseq_levt.errors import SentenceError
from fairseq_levt.files.catalogues.accelerators import Accelerators
from fairseq_levt.files.catalogues.formats import Format
from fairseq_levt.files.catalogues.messages import Message
from fairseq_levt.files.record import State, Text, Unit
from fairseq_levt.text.markup.prose import Prose
from fairseq_levt.text.markup.spans import ProtectedRange
from fairseq_levt.translation.pipeline.segment import Previous, Segment
from fairseq_levt.translation.projects.job import Result
from fairseq_levt.translation.results import Translation
from fairseq_levt.translation.translator import Translator


class MessageTask:
    """A message with the `segments` that the model has to translate for it."""

    def __init__(
        self,
        source: str,
        formats: Sequence[str | Format],
        accelerators: Accelerators,
        translator: Translator,
        context: str = "",
        previous: Unit | None = None,
    ) -> None:
        self.previous, self.segments = previous, list[Segment]()
        self.translations: list[Translation] = []
        self._known: str | None = None
        try:
            self._message: Message | SentenceError = Message(source, formats, accelerators)
        except SentenceError as error:
            self._message = error
            return
        memory = translator.preprocessor.memory
        if match := memory and not previous and memory.exact(source, context):
            previous = Unit(Text(source), Text(match.target), State.PERSON)
        # A translator's own text for just this message is taken whole, with its plurals and keys.
        if previous and previous.source.text == source:
            self._known = self._message.adapted(previous.target.text)
            self.previous = previous = previous if self._known else None
        if self._known:
            return
        phrases, olds = self._message.phrases, list[Previous]()
        if previous:
            sides = previous.source.text, previous.target.text
            with contextlib.suppress(SentenceError):
                olds = _paired(*(Message(text, formats, accelerators).phrases for text in sides))
        for number, phrase in enumerate(phrases):
            old = _closest(phrase, olds, number, len(phrases))
            self.segments.append(
                Segment(phrase.text, protected=phrase.protected, context=context, previous=old)
            )

    def take(self, results: Iterator[Result]) -> str | SentenceError:
        """Take this message's results, and return its translation or why it has none."""
        own = [next(results) for _ in self.segments]
        if isinstance(self._message, SentenceError):
            return self._message
        for result in own:
            if isinstance(result, SentenceError):
                return result
            if not result.text.strip():
                return SentenceError(0, "the model wrote nothing for it")
            self.translations.append(result)
        try:
            phrases = [(each.text, each.protected or ()) for each in self.translations]
            return self._known or self._message.join(phrases)
        except SentenceError as error:
            return error


def joined(texts: Sequence[Text | Prose]) -> Text:
    """Join some passages into one, with their markup."""
    whole, protected = "", list[ProtectedRange]()
    for each in texts:
        whole += " " * bool(whole)
        at = len(whole)
        protected += [ProtectedRange(at + start, at + end, s) for start, end, s in each.protected]
        whole += each.text
    return Text(whole, tuple(protected))


def as_previous(source: Text | Prose, target: Text | Prose) -> Previous:
    return Previous(source.text, target.text, source.protected, target.protected)


def _paired(sources: Sequence[Prose], targets: Sequence[Prose]) -> list[Previous]:
    """Pair the phrases of an old message with its translation's, or else take each side whole."""
    if len(sources) == len(targets):
        return list(map(as_previous, sources, targets))
    return [as_previous(joined(sources), joined(targets))] if sources and targets else []


def _closest(phrase: Prose, olds: Sequence[Previous], number: int, count: int) -> Previous | None:
    if len(olds) == count and olds[number].source == phrase.text:
        return olds[number]
    return max(olds, key=lambda old: fuzz.ratio(old.source, phrase.text), default=None)
