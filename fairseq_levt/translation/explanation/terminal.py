"""A report as lines of text."""

import re

from fairseq_levt.translation.explanation.report import REPLACED, Report
from fairseq_levt.translation.explanation.steps import Span

_PLAIN = {"keep": ("", ""), "delete": ("[-", "-]"), "insert": ("{+", "+}")}
_COLOURED = {
    "keep": ("", ""),
    "delete": ("\x1b[9;31m", "\x1b[0m"),
    "insert": ("\x1b[4;32m", "\x1b[0m"),
}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def render(report: Report, *, colour: bool) -> str:
    rows = [("source", inert(report.source))]
    if report.draft:
        rows.append(("draft", inert(report.draft)))
    if report.replaced:
        rows.append(("note", REPLACED))
    if report.terms:
        rows.append(("terms", inert(" | ".join(report.terms))))
    for number, step in enumerate(report.steps, 1):
        rows.append((f"step {number}", _step(step.spans, colour)))
    rows.append(("output", inert(report.text)))
    return "".join(f"{label:<8}{text}".rstrip() + "\n" for label, text in rows)


def _step(spans: list[Span], colour: bool) -> str:
    """Mark a step's spans. Each change is followed by its probability and gain, if known."""
    text = ""
    for span, following in zip(spans, [*spans[1:], None], strict=True):
        text += _marked(span, colour)
        if span is spans[0] and span.action == "delete" and following and not following.space:
            text += " " * (following.action == "insert")  # as between any other two words
        if span.evidence and not (following and following.evidence):
            text += f"({span.evidence})"
    return text


def _marked(span: Span, colour: bool) -> str:
    opening, closing = (_COLOURED if colour else _PLAIN)[span.action]
    return span.space + opening + inert(span.words) + closing


def inert(text: str) -> str:
    """Escape control characters, so that the terminal shows them and does not obey them."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
