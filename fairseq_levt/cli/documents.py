"""`fairseq-levt translate` on a Markdown or HTML file: it changes only the prose."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from fairseq_levt.cli.segments import in_chunks
from fairseq_levt.cli.translating import progress
from fairseq_levt.errors import SentenceError
from fairseq_levt.files.documents.document import Document
from fairseq_levt.files.documents.passages import Passage
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.results import Translation
from fairseq_levt.translation.translator import Translator

_CHUNK_PASSAGES = 200


@dataclass
class TranslatedDocument:
    content: bytes = b""
    refusals: list[str] = field(default_factory=list)


def translate_document(document: Document, translator: Translator) -> TranslatedDocument:
    chunks = in_chunks(segments_of(document), _CHUNK_PASSAGES)
    translations = (each for chunk in chunks for each in translator.translate_segments(chunk))
    return fill_document(document, progress(translations, len(document.passages), "passages"))


def segments_of(document: Document) -> list[Segment]:
    return [Segment(each.prose.text, protected=each.prose.protected) for each in document.passages]


def fill_document(
    document: Document, translations: Iterable[Translation | SentenceError]
) -> TranslatedDocument:
    """Write each passage's translation. One that is refused, or may be cut, stays as it was."""
    result, replacements = TranslatedDocument(), list[str | None]()
    for passage, translation in zip(document.passages, translations, strict=True):
        try:
            replacements.append(_replacement(passage, translation))
        except SentenceError as error:
            replacements.append(None)
            line = document.line_of(passage)
            result.refusals.append(f"{document.name}, line {line} is refused: {error.reason}.")
    result.content = document.as_bytes(replacements)
    return result


def _replacement(passage: Passage, translation: Translation | SentenceError) -> str | None:
    if isinstance(translation, SentenceError):
        raise translation
    if passage.prose.is_unchanged(translation.text):
        return None
    if translation.cut:
        raise SentenceError(0, "the model may have left out words; split its longest sentence")
    return passage.write(passage.prose, translation.text, translation.protected or ())
