"""`fairseq-levt translate` on a PO or XLIFF file: it fills the blanks, marked for review."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_levt.cli.segments import in_chunks
from fairseq_levt.cli.translating import Problems, progress
from fairseq_levt.errors import SentenceError
from fairseq_levt.files.catalogues.accelerators import Accelerators
from fairseq_levt.files.catalogues.catalogue import Catalogue, UntranslatedEntry
from fairseq_levt.files.catalogues.messages import Message
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.results import Translation
from fairseq_levt.translation.translator import Translator

_CHUNK_ENTRIES = 200


@dataclass
class Tally:
    filled: int = 0
    matched: int = 0
    cut: int = 0
    refused: int = 0

    def __str__(self) -> str:
        return (
            f"Filled {self.filled} entries for review, {self.matched} of them from the memory; "
            f"{self.cut} may be cut, and {self.refused} were refused."
        )


class _Entry:
    """An untranslated entry, with the segments that the model has to translate for it."""

    def __init__(
        self, blank: UntranslatedEntry, accelerators: Accelerators, translator: Translator
    ) -> None:
        self.blank, memory = blank, translator.preprocessor.memory
        self.messages = [Message(text, blank.formats, accelerators) for text in blank.sources]
        # A translator's own text for just this message is taken whole, with its plurals and keys.
        matches = [memory.exact(text, blank.context) if memory else None for text in blank.sources]
        self.known = [
            message.adapted(match.target) if match else None
            for message, match in zip(self.messages, matches, strict=True)
        ]
        self.segments = [
            Segment(phrase.text, protected=phrase.protected, context=blank.context)
            for message, known in zip(self.messages, self.known, strict=True)
            for phrase in (() if known else message.phrases)
        ]

    def fill(self, results: Sequence[Translation | SentenceError], tally: Tally) -> None:
        translations = []
        for result in results:
            if isinstance(result, SentenceError):
                raise result
            if not result.text.strip():
                raise SentenceError(0, "the model wrote nothing for it")
            translations.append(result)
        phrases = ((each.text, each.protected or ()) for each in translations)
        self.blank.fill(
            [
                known or message.join([next(phrases) for _ in message.phrases])
                for message, known in zip(self.messages, self.known, strict=True)
            ]
        )
        tally.filled += 1
        tally.matched += any(self.known) or any(each.match for each in translations)
        tally.cut += any(each.cut for each in translations)


def fill(catalogue: Catalogue, translator: Translator, problems: Problems) -> Tally:
    tally, blanks = Tally(), list(catalogue.blanks())
    accelerators = Accelerators(catalogue.sources())

    def refuse(blank: UntranslatedEntry, error: SentenceError) -> None:
        tally.refused += 1
        problems.refuse(f"{blank.name} is refused: {error.reason}.")

    for chunk in in_chunks(progress(blanks, len(blanks), "entries"), _CHUNK_ENTRIES):
        entries = []
        for blank in chunk:
            try:
                entries.append(_Entry(blank, accelerators, translator))
            except SentenceError as error:
                refuse(blank, error)
        segments = [segment for entry in entries for segment in entry.segments]
        results = iter(translator.translate_segments(segments))
        for entry in entries:
            try:
                entry.fill([next(results) for _ in entry.segments], tally)
            except SentenceError as error:
                refuse(entry.blank, error)
    return tally
