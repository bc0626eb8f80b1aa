"""LibreTranslate's interface, with drafts, terms and glossaries as extras."""

import re
from pathlib import PurePosixPath
from typing import Any

from fairseq_levt.cli.segments import in_chunks
from fairseq_levt.cli.server import detection
from fairseq_levt.cli.server.downloads import Downloads
from fairseq_levt.cli.server.fields import Fields
from fairseq_levt.cli.server.guard import Access
from fairseq_levt.cli.server.models import AUTO, Models, TranslatingModel
from fairseq_levt.cli.server.refusals import leave_refused
from fairseq_levt.errors import LevtError, check_choice
from fairseq_levt.files.formats import SUFFIXES
from fairseq_levt.files.glossary import Glossary
from fairseq_levt.text.languages import english_name, is_like
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.projects.job import Job, TranslatedFile
from fairseq_levt.translation.projects.jobs import for_formats, open_job
from fairseq_levt.translation.results import Details, assemble
from fairseq_levt.translation.translator import Translator

# Weblate accepts a service only if this request succeeds, whatever its languages are.
_WEBLATES_CHECK = {"q": ["test"], "source": "en", "target": "de"}
_PAUSE_IN_TYPING = 500  # milliseconds
_LONGEST_NAME = 100  # characters of an upload's name that its translation keeps
_SEGMENTS_AT_ONCE = 200  # bounds the memory for a long file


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
        "filesTranslation": bool(first),
        "supportedFilesFormat": list(SUFFIXES) if first else [],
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
    source, target = fields.setting("source"), fields.setting("target")
    common: dict[str, Any] = {"alternatives": []} if alternatives else {}
    if source == AUTO:
        fitting = _models_into(models, target)
        prose = [_prose(_html_job(fitting[0].translator, t)) for t in texts] if is_html else texts
        detected = _detected("\n".join(prose), [model.source for model in fitting])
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


def translate_file(models: Models, fields: Fields, downloads: Downloads) -> dict[str, Any]:
    """Translate an uploaded file by its suffix, and answer with the URL of the result."""
    name, content = fields.file("file")
    source, target, path = fields.setting("source"), fields.setting("target"), PurePosixPath(name)
    if path.suffix.lower() not in SUFFIXES:
        raise LevtError(f"{name!r} is not in a format that is read: {', '.join(SUFFIXES)}.")
    if source == AUTO:
        fitting = _models_into(models, target)
        prose = _prose(open_job(name, content, fitting[0].translator))
        source = _detected(prose, [model.source for model in fitting])["language"]
    model = models.for_translating(source, target)
    translator = for_formats(model.translator, [SUFFIXES[path.suffix.lower()]])
    done = _run(open_job(name, content, translator), _glossary(fields, model))
    link = downloads.add(f"{path.stem[:_LONGEST_NAME]}_{model.target}{path.suffix}", done.content)
    return {"translatedFileUrl": fields.server_url + link, "refused": done.refusals}


def _models_into(models: Models, target: str) -> list[TranslatingModel]:
    """List the models that write a language, or refuse the request if there are none."""
    return models.into(target) or [models.for_translating(AUTO, target)]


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
        if any(segment.draft for segment in segments):
            answer["replaced"] = result.replaced
        if alternatives:
            answer["alternatives"] = [each.text for each in (result.nbest or [])[1:]]
        answers.append(answer | ({"refused": refused} if any(errors) else {}))
    return answers


def _translate_page(translator: Translator, page: str, glossary: Glossary | None) -> dict[str, Any]:
    """Translate HTML. A passage that is refused stays as it was, and is named in the answer."""
    done = _run(_html_job(translator, page), glossary)
    return {"translatedText": done.content.decode(), "refused": done.refusals}


def _html_job(translator: Translator, page: str) -> Job:
    return open_job("The page", page, translator, file_format="html")


def _prose(job: Job) -> str:
    return "\n".join(str(segment.source) for segment in job.segments)


def _run(job: Job, glossary: Glossary | None) -> TranslatedFile:
    chunks, translate = (
        in_chunks(job.segments, _SEGMENTS_AT_ONCE),
        job.translator.translate_segments,
    )
    return job.finish(result for chunk in chunks for result in translate(chunk, glossary))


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
