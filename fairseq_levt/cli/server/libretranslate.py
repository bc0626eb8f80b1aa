"""LibreTranslate's `/translate` and `/languages`, with drafts, terms and glossaries as extras."""

from collections.abc import Sequence
from typing import Any

from fairseq_levt.cli.documents import fill_document, segments_of
from fairseq_levt.cli.server.fields import Fields
from fairseq_levt.cli.server.models import AUTO, Models, TranslatingModel
from fairseq_levt.errors import LevtError, SentenceError, check_choice
from fairseq_levt.files.documents.document import Document
from fairseq_levt.files.glossary import Glossary
from fairseq_levt.text.languages import english_name
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.results import Details, Translation


def languages(models: Models) -> list[dict[str, Any]]:
    """List every language, since clients look for the target in this list too."""
    pairs = [(model.source, model.target) for model in models.translating]
    return [
        {
            "code": code,
            "name": english_name(code) or code,
            "targets": [target for source, target in pairs if source == code],
        }
        for code in sorted({code for pair in pairs for code in pair})
    ]


async def translate(models: Models, fields: Fields) -> dict[str, Any]:
    """Answer with a value for each key, or with a list of values if `q` is a list."""
    texts, source = fields.texts(fields.values.get("q"), "q"), fields.setting("source")
    model = models.for_translating(source, fields.setting("target"))
    check_choice("format", text_format := fields.setting("format", "text"), ("text", "html"))
    if not (alternatives := fields.setting("alternatives", "0")).isdecimal() or alternatives[3:]:
        raise LevtError("The field 'alternatives' is not a small whole number.")
    job = _Job(models, model, _glossary(fields, model))
    if text_format == "html":
        if "draft" in fields or "terms" in fields or int(alternatives):
            raise LevtError("HTML takes no draft, terms or alternatives.")
        answers = await job.translate_pages(texts)
    else:
        answers = await job.translate_texts(_segments(fields, texts), int(alternatives))
    if source == AUTO:  # Nothing was detected, so there is no confidence.
        detected = {"language": model.source, "confidence": 0}
        answers = [answer | {"detectedLanguage": detected} for answer in answers]
    if not isinstance(fields.values["q"], list):
        return answers[0]
    keys = answers[0] if answers else ["translatedText"]
    return {key: [answer[key] for answer in answers] for key in keys}


class _Job:
    """The model's work for one request."""

    def __init__(self, models: Models, model: TranslatingModel, glossary: Glossary | None) -> None:
        self.models, self.model, self.glossary = models, model, glossary

    async def translate_texts(
        self, segments: list[Segment], alternatives: int
    ) -> list[dict[str, Any]]:
        nbest = min(alternatives + 1, self.model.translator.options.beam_size)
        answers = []
        for row, result in enumerate(await self._run(segments, nbest)):
            if isinstance(result, SentenceError):
                raise LevtError(f"Text {row + 1} is refused: {result.reason}.")
            answer = {"translatedText": result.text, "cut": result.cut}
            others = [each.text for each in (result.nbest or [])[1:]]
            answers.append(answer | ({"alternatives": others} if alternatives else {}))
        return answers

    async def translate_pages(self, pages: list[str]) -> list[dict[str, Any]]:
        """Translate HTML. A passage that is refused stays as it was, and is named in the answer."""
        documents = [Document("The page", "html", page) for page in pages]
        results = iter(await self._run([s for each in documents for s in segments_of(each)]))
        filled = [fill_document(each, [next(results) for _ in each.passages]) for each in documents]
        return [
            {"translatedText": each.content.decode(), "refused": each.refusals} for each in filled
        ]

    async def _run(
        self, segments: list[Segment], nbest: int = 1
    ) -> Sequence[Translation | SentenceError]:
        if nbest == 1 and not self.glossary:
            return await self.model.translate(segments)
        translate, details = self.model.translator.translate_segments, Details(nbest)
        return await self.models.run_alone(lambda: translate(segments, self.glossary, details))


def _segments(fields: Fields, texts: list[str]) -> list[Segment]:
    """Pair each text with its draft and terms. For a list of texts, those are lists too."""
    drafts: list[Any] = [None] * len(texts)
    terms: list[Any] = [[]] * len(texts)
    is_list = isinstance(fields.values["q"], list)
    if "draft" in fields:
        drafts = fields.texts(fields.values["draft"], "draft")
    if "terms" in fields:
        terms = fields.structure("terms") if is_list else [fields.structure("terms")]
    if not (isinstance(terms, list) and len(drafts) == len(terms) == len(texts)):
        raise LevtError("The fields 'draft' and 'terms' need one entry for each text in 'q'.")
    return [
        Segment(text, draft, fields.texts(own, "terms"))
        for text, draft, own in zip(texts, drafts, terms, strict=True)
    ]


def _glossary(fields: Fields, model: TranslatingModel) -> Glossary | None:
    if "glossary" not in fields:
        return None
    # `Glossary` would take a string for the name of a file.
    if not isinstance(entries := fields.structure("glossary"), dict):
        raise LevtError("The field 'glossary' is not an object that maps phrases to their terms.")
    for phrase, terms in entries.items():
        fields.text(phrase, "glossary")
        fields.texts([] if terms is None else terms, "glossary")
    return model.translator.glossary(entries)
