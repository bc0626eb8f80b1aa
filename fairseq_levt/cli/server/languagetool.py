"""LanguageTool's interface, under `/v2/`. Its offsets count UTF-16 units."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import regex

from fairseq_levt import __version__
from fairseq_levt.cli.server.detection import detect
from fairseq_levt.cli.server.fields import Fields
from fairseq_levt.cli.server.models import AUTO, Models
from fairseq_levt.errors import LevtError, check_choice
from fairseq_levt.text.languages import english_name, is_like, usual_locale
from fairseq_levt.text.sentences import split_sentences
from fairseq_levt.text.words import base_language
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.proofreading import Findings, Suggestion

_CONTEXT = 40  # characters on each side of a match
SOFTWARE = {
    "name": "fairseq-levt",
    "version": __version__,
    "buildDate": "",
    "apiVersion": 1,
    "premium": False,
    "status": "",
}


class _Kind(NamedTuple):
    """What clients get in place of a rule, so that users can turn a kind of suggestion off."""

    category: str  # as LanguageTool names it
    name: str
    issue_type: str

    @property
    def rule(self) -> str:
        return f"LEVT_{self.category}"


_CASING = _Kind("CASING", "Capitalisation", "typographical")
_PUNCTUATION = _Kind("PUNCTUATION", "Punctuation", "typographical")
_GRAMMAR = _Kind("GRAMMAR", "Grammar and spelling", "grammar")
_MODES = ("all", "allButTextLevelOnly", "textLevelOnly", "batch")


class _AnnotatedText:
    """The text to check, without its markup, and where each character is in what the client has."""

    def __init__(self, fields: Fields) -> None:
        texts: list[str] = []
        # Each character's start and end. None for one that only stands for some markup.
        self._places: list[tuple[int, int] | None] = []
        offset = 0
        for text, markup in _parts(fields):
            texts.append(text)
            if markup is not None:
                self._places += [None] * len(text)
                offset += _units(markup)
                continue
            edges = list(itertools.accumulate(map(_units, text), initial=offset))
            self._places += itertools.pairwise(edges)
            offset = edges[-1]
        self.text = "".join(texts)

    def place(self, suggestion: Suggestion) -> range | None:
        """Return a suggestion's units, or None if applying it would remove some markup."""
        places = self._places[suggestion.start : suggestion.end]
        known = list(filter(None, places))
        if not known or len(known) < len(places):
            return None
        place = range(known[0][0], known[-1][1])
        return place if len(place) == _units(suggestion.original) else None


def languages(models: Models) -> list[dict[str, str]]:
    """List each language by itself and with its usual region, as clients ask for either."""
    codes = (
        code
        for model in models.proofreading
        for code in (model.language, usual_locale(model.language))
    )
    return [
        {"name": _name(code), "code": base_language(code), "longCode": code}
        for code in dict.fromkeys(codes)
    ]


def configuration(models: Models, language: str, max_characters: int) -> dict[str, Any]:
    """Describe the server and its rules for a language, as `/v2/configinfo` does."""
    models.for_proofreading(language)
    rules = [
        {
            "ruleId": kind.rule,
            "description": kind.name,
            "categoryId": kind.category,
            "categoryName": kind.name,
            "locQualityIssueType": kind.issue_type,
        }
        for kind in (_GRAMMAR, _PUNCTUATION, _CASING)
    ]
    return {"software": SOFTWARE, "parameter": {"maxTextLength": max_characters}, "rules": rules}


def check(models: Models, fields: Fields) -> dict[str, Any]:
    """Proofread a text. One in a detected language that no model checks has no matches."""
    code, confidence, is_wanted = fields.setting("language"), 0.0, _filter(fields)
    check_choice("mode", mode := fields.setting("mode", "all"), _MODES)
    annotated, findings, sentences = _AnnotatedText(fields), Findings(), list[range]()
    if is_detected := code == AUTO and bool(models.proofreading):
        code, confidence = detect(annotated.text, [each.language for each in models.proofreading])
    model = None if is_detected and not models.checking(code) else models.for_proofreading(code)
    # Clients ask for sentences and for whole texts apart. A model reads only sentences.
    if model and mode != "textLevelOnly":
        (findings,) = model.check([Segment(annotated.text)])
        sentences = split_sentences(annotated.text, model.language) if findings.suggestions else []
    matches = [
        _match(suggestion, place, annotated.text, sentences)
        for suggestion in findings.suggestions
        if (place := annotated.place(suggestion)) and is_wanted(_kind(suggestion))
    ]
    if is_detected:
        variants = map(str.strip, fields.setting("preferredVariants", "").split(","))
        code = next((each for each in variants if each and is_like(each, code)), usual_locale(code))
    language = {"name": _name(code), "code": code}
    return {
        "software": SOFTWARE,
        "warnings": {"incompleteResults": bool(findings.unchecked)},
        "language": language | {"detectedLanguage": language | {"confidence": confidence}},
        "matches": matches,
    }


def _parts(fields: Fields) -> list[tuple[str, str | None]]:
    """Return each piece of the text to check, with the markup that it stands for, if any."""
    if ("text" in fields) == ("data" in fields):
        raise LevtError("Give either the field 'text' or the field 'data'.")
    data = fields.structure("data") if "data" in fields else {"text": fields.values["text"]}
    parts = data.get("annotation", [data]) if isinstance(data, dict) else None
    if not (isinstance(parts, list) and all(isinstance(part, dict) for part in parts)):
        raise LevtError("The field 'data' needs a 'text', or a list of objects as 'annotation'.")
    if any(
        ("text" in part) == ("markup" in part) or not isinstance(part.get("markup", ""), str)
        for part in parts
    ):
        raise LevtError("Each annotation needs either a 'text' or a 'markup'.")
    return [
        (fields.text(part.get("text", part.get("interpretAs", "")), "text"), part.get("markup"))
        for part in parts
    ]


def _filter(fields: Fields) -> Callable[[_Kind], bool]:
    """Return a test for the kinds of suggestion that a request leaves on."""
    enabled, disabled = (
        {
            name.strip()
            for suffix in ("Rules", "Categories")
            for name in fields.setting(prefix + suffix, "").split(",")
        }
        for prefix in ("enabled", "disabled")
    )
    only_enabled = fields.setting("enabledOnly", "").lower() in ("true", "yes")

    def is_wanted(kind: _Kind) -> bool:
        names = {kind.rule, kind.category}
        return not names & disabled and bool(names & enabled or not only_enabled)

    return is_wanted


def _kind(suggestion: Suggestion) -> _Kind:
    old, new = suggestion.original, suggestion.replacement
    if old.lower() == new.lower():
        return _CASING
    # An apostrophe is part of the spelling, as in `its` and `it's`.
    old_words, new_words = (regex.findall(r"[\w'\u2019]+", text.lower()) for text in (old, new))
    return _PUNCTUATION if old_words == new_words else _GRAMMAR


def _match(found: Suggestion, place: range, text: str, sentences: list[range]) -> dict[str, Any]:
    kind, before = _kind(found), text[max(0, found.start - _CONTEXT) : found.start]
    after = text[found.end : found.end + _CONTEXT]
    # A context that is cut short ends between words.
    before = regex.sub(r"^\S*\s", "\u2026 ", before) if len(before) < found.start else before
    after = regex.sub(r"\s\S*$", " \u2026", after) if text[found.end + _CONTEXT :] else after
    sentence = next((each for each in sentences if found.start < each.stop), range(0))
    advice = f"Did you mean \u201c{found.replacement}\u201d?"
    probability = "" if found.probability is None else f" ({found.probability:.0%})"
    return {
        "message": (advice if found.replacement.strip() else "Remove this?") + probability,
        "shortMessage": kind.name,
        "replacements": [{"value": found.replacement}],
        "offset": place.start,
        "length": len(place),
        "context": {
            "text": regex.sub(r"\s", " ", before + found.original + after),
            "offset": _units(before),
            "length": len(place),
        },
        "sentence": text[sentence.start : sentence.stop],
        "type": {"typeName": "Other"},
        "rule": {
            "id": kind.rule,
            "description": kind.name,
            "issueType": kind.issue_type,
            "category": {"id": kind.category, "name": kind.name},
        },
        "ignoreForIncompleteSentence": kind is _PUNCTUATION,
        "contextForSureMatch": 0,
    }


def _name(code: str) -> str:
    region = code.partition("-")[2]
    return english_name(code) + (f" ({region})" if region else "")


def _units(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2
