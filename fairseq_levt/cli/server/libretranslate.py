"""LibreTranslate's interface, with drafts, terms and glossaries as extras."""

import re
from typing import Any

from fairseq_levt.cli.server import detection
from fairseq_levt.cli.server.fields import Fields
from fairseq_levt.cli.server.guard import Access
from fairseq_levt.cli.server.models import AUTO, Models, TranslatingModel
from fairseq_levt.cli.server.refusals import leave_refused
from fairseq_levt.errors import LevtError, check_choice
from fairseq_levt.files.glossary import Glossary
from fairseq_levt.text.languages import english_name, is_like
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.projects.jobs import open_job
from fairseq_levt.translation.results import Details, assemble
from fairseq_levt.translation.translator import Translator

# Weblate accepts a service only if this request succeeds, whatever its languages are.
_WEBLATES_CHECK = {"q": ["test"], "source": "en", "target": "de"}
_PAUSE_IN_TYPING = 500  # milliseconds
_TAG = re.compile(r"(?is)<(script|style)\b.*?(?:</\1>|$)|<[^<>]*>")


def languages(models: Models) -> list[dict[str, Any]]:
    """List every language, since clients look for the target in this list too."""
    pairs = [(model.source, model.target) for model in models.translating]
    return [
        _language(code) | {"targets": [target for source, target in pairs if source == code]}
        for code in sorted({code for pair in pairs for code in pair})
    ]


def settings(models: Models, access: Access) -> dict[str, Any]:
    """Return what LibreTranslate's apps read at `/frontend/settings`."""
    first = next(((model.source, model.target) for model in models.translating), ())
    return {
        "charLimit": access.max_characters,
        "frontendTimeout": _PAUSE_IN_TYPING,
        "apiKeys": bool(access.key),
        "keyRequired": bool(access.key),
        "suggestions": False,
        "filesTranslation": False,
        "supportedFilesFormat": [],
        "language": dict(zip(("source", "target"), map(_language, first), strict=False)),
    }


def detect(models: Models, fields: Fields) -> list[dict[str, Any]]:
    """Answer with the language of a text, or of a list of texts as a whole."""
    if not (text := "\n".join(fields.texts(fields.values.get("q"), "q"))):
        raise LevtError("The field 'q' is empty.")
    served = [code for model in models.translating for code in (model.source, model.target)]
    return [_detected(text, served + [model.language for model in models.proofreading])]


def translate(models: Models, fields: Fields) -> dict[str, Any]:
    """Answer with a value for each key, or with a list of values if `q` is a list."""
    texts = fields.texts(fields.values.get("q"), "q")
    check_choice("format", text_format := fields.setting("format", "text"), ("text", "html"))
    if not re.fullmatch(r"-?[0-9]{1,9}", asked := fields.setting("alternatives", "0")):
        raise LevtError("The field 'alternatives' is not a whole number.")
    if _WEBLATES_CHECK.items() <= fields.values.items() and not models.into("de", "en"):
        return {"translatedText": [""], "refused": [["No model translates en to de."]]}
    is_html, alternatives = text_format == "html", max(int(asked), 0)
    if is_html and ("draft" in fields or "terms" in fields):
        raise LevtError("HTML takes no draft or terms.")
    source, target, sample = fields.setting("source"), fields.setting("target"), "\n".join(texts)
    common: dict[str, Any] = {"alternatives": []} if alternatives else {}
    if source == AUTO:
        detected = detect_source(models, target, _TAG.sub(" ", sample) if is_html else sample)
        source, common["detectedLanguage"] = detected["language"], detected
    if "detectedLanguage" in common and is_like(source, target):
        answers: list[dict[str, Any]] = [{"translatedText": text} for text in texts]
    else:
        model = models.for_translating(source, target)
        translator, glossary = model.translator, _glossary(fields, model)
        answers = (
            [_translate_page(translator, page, glossary) for page in texts]
            if is_html
            else _translate_texts(translator, _segments(fields, texts), glossary, alternatives)
        )
    answers = [answer | {k: v for k, v in common.items() if k not in answer} for answer in answers]
    if not isinstance(fields.values["q"], list):
        return answers[0]
    keys = answers[0] if answers else ["translatedText"]
    return {key: [answer[key] for answer in answers] for key in keys}


def detect_source(models: Models, target: str, text: str) -> dict[str, Any]:
    """Detect the language of a text to translate. It may be one that no model reads."""
    fitting = models.into(target) or [models.for_translating(AUTO, target)]  # which refuses
    return _detected(text, [model.source for model in fitting])


def _detected(text: str, expected: list[str]) -> dict[str, Any]:
    language, probability = detection.detect(text, expected)
    return {"language": language, "confidence": float(round(100 * probability))}


def _language(code: str) -> dict[str, Any]:
    return {"code": code, "name": english_name(code) or code}


def _translate_texts(
    translator: Translator, segments: list[Segment], glossary: Glossary | None, alternatives: int
) -> list[dict[str, Any]]:
    """Translate plain texts. A sentence that is refused stays as it was, unless all of them are."""
    details = Details(min(alternatives + 1, translator.options.beam_size))
    paragraphs = translator.paragraphs(segments, glossary, 1 if details.nbest == 1 else None)
    errors = [sentence.error for paragraph in paragraphs for sentence in paragraph.sentences]
    if errors and all(errors):
        raise LevtError(f"Text 1 is refused: {errors[0]}.")
    answers = []
    for paragraph, refused in zip(paragraphs, leave_refused(paragraphs, translator), strict=True):
        result = assemble(paragraph, details, translator.decoder, translator.model.longest_source)
        answer: dict[str, Any] = {"translatedText": result.text, "cut": result.cut}
        if alternatives:
            answer["alternatives"] = [each.text for each in (result.nbest or [])[1:]]
        answers.append(answer | ({"refused": refused} if any(errors) else {}))
    return answers


def _translate_page(translator: Translator, page: str, glossary: Glossary | None) -> dict[str, Any]:
    """Translate HTML. A passage that is refused stays as it was, and is named in the answer."""
    job = open_job("The page", page, translator, file_format="html")
    done = job.finish(translator.translate_segments(job.segments, glossary))
    return {"translatedText": done.content.decode(), "refused": done.refusals}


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
