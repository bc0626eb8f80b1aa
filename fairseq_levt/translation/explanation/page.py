"""Reports as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterable
from html import escape

from fairseq_levt.translation.explanation.report import DraftWord, Report, Span

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Edits</title>
<style>
:root { color-scheme: light dark; }
body { font: 16px/1.6 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }
dl { display: grid; grid-template-columns: 4.5rem 1fr; gap: .2rem 1rem; margin: 0;
     border-top: 1px solid #8886; padding: 1rem 0; }
dt, p { opacity: .7; }
dd { margin: 0; overflow-wrap: anywhere; }
dd:last-child { font-weight: 600; }
del { background: #e5484d44; }
ins { background: #30a46c44; }
</style>
<h1>Edits</h1>
<p>Each step <del>deletes</del> and <ins>inserts</ins>. The darker a draft word, the less the model
wants to keep it; point at it for the probability.</p>
"""
_TAGS = {"delete": "del", "insert": "ins"}


def render(reports: Iterable[Report]) -> str:
    return _HEAD + "".join(map(_sentence, reports)) + "</html>\n"


def _sentence(report: Report) -> str:
    rows = [("source", escape(report.source))]
    if report.draft:
        rows.append(("draft", " ".join(map(_draft_word, report.draft_words))))
    if report.terms:
        rows.append(("terms", escape(" | ".join(report.terms))))
    for number, step in enumerate(report.steps, 1):
        rows.append((f"step {number}", "".join(map(_span, step.spans))))
    rows.append(("output", escape(report.text)))
    body = "".join(f'<dt>{label}</dt><dd dir="auto">{markup}</dd>\n' for label, markup in rows)
    return f"<dl>\n{body}</dl>\n"


def _span(span: Span) -> str:
    if span.action == "keep":
        return escape(span.text)
    tag, text = _TAGS[span.action], span.text.lstrip(" ")
    return " " * (text != span.text) + f"<{tag}>{escape(text)}</{tag}>"


def _draft_word(word: DraftWord) -> str:
    shade = f"background: rgb(245 165 36 / {0.6 * (1 - word.keep_probability):.2f})"
    title = f"kept: {word.keep_probability:.0%}"
    return f'<span style="{shade}" title="{title}">{escape(word.word)}</span>'
