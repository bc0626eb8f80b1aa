"""A report as lines of text."""

import re

from fairseq_levt.translation.explanation.report import Report, Span

_PLAIN = {"keep": ("", ""), "delete": ("[-", "-]"), "insert": ("{+", "+}")}
_COLOURED = {
    "keep": ("", ""),
    "delete": ("\x1b[9;31m", "\x1b[0m"),
    "insert": ("\x1b[4;32m", "\x1b[0m"),
}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def render(report: Report, *, colour: bool) -> str:
    rows = [("source", _inert(report.source))]
    if report.draft:
        rows.append(("draft", _inert(report.draft)))
    if report.terms:
        rows.append(("terms", _inert(" | ".join(report.terms))))
    for number, step in enumerate(report.steps, 1):
        rows.append((f"step {number}", "".join(_marked(span, colour) for span in step.spans)))
    rows.append(("output", _inert(report.text)))
    return "".join(f"{label:<8}{text}".rstrip() + "\n" for label, text in rows)


def _marked(span: Span, colour: bool) -> str:
    opening, closing = (_COLOURED if colour else _PLAIN)[span.action]
    text = span.text.lstrip(" ")
    return " " * (text != span.text) + opening + _inert(text) + closing


def _inert(text: str) -> str:
    """Escape control characters, so that the terminal shows them and does not obey them."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
