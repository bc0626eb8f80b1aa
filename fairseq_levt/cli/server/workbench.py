"""What the web page asks of the server beside the public interfaces: its models and their steps."""

from typing import Any

from fairseq_levt.cli.server.fields import Fields
from fairseq_levt.cli.server.models import Models
from fairseq_levt.cli.server.refusals import leave_refused
from fairseq_levt.text.languages import english_name
from fairseq_levt.translation.explanation.page import render_report
from fairseq_levt.translation.explanation.report import report_on
from fairseq_levt.translation.pipeline.segment import Segment


def choices(models: Models) -> list[dict[str, Any]]:
    """List what the page's menu offers. A proofreader has no `source`."""
    translating = [
        {"label": f"{_name(m.source)} to {_name(m.target)}", "source": m.source, "target": m.target}
        for m in models.translating
    ]
    return translating + [
        {"label": f"Proofread {_name(model.language)}", "target": model.language}
        for model in models.proofreading
    ]


def steps(models: Models, fields: Fields) -> dict[str, Any]:
    """Return a text's output, and its steps as the HTML that `explain --html` writes."""
    target = fields.setting("target")
    translator = models.with_history(
        models.for_translating(fields.setting("source"), target).translator
        if "source" in fields
        else models.for_proofreading(target).translator
    )
    text, draft = (fields.text(fields.values.get(name, ""), name) for name in ("q", "draft"))
    terms = fields.texts(fields.values.get("terms", []), "terms")
    (paragraph,) = translator.paragraphs([Segment(text, draft, terms)])
    (refused,) = leave_refused([paragraph], translator)
    report = report_on(translator, text, paragraph)
    return {
        "text": report.text,
        "cut": report.cut,
        "refused": refused,
        "html": render_report(report),
    }


def _name(code: str) -> str:
    return english_name(code) or code
