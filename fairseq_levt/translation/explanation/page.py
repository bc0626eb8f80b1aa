"""Reports as one HTML page, with no script and nothing to fetch. The server shares its parts."""

from collections.abc import Iterable
from html import escape

from fairseq_levt.translation.explanation.report import REPLACED, DraftWord, Report
from fairseq_levt.translation.explanation.steps import Span

STYLE = """\
:root { color-scheme: light dark; }
body { font: 16px/1.6 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }
dl { display: grid; grid-template-columns: 4.5rem 1fr; gap: .2rem 1rem; margin: 0;
     border-top: 1px solid #8886; padding: 1rem 0; }
dt, p { opacity: .7; }
dd { margin: 0; overflow-wrap: anywhere; white-space: pre-line; }
dd:last-child { font-weight: 600; }
del { background: #e5484d44; }
ins { background: #30a46c44; }
"""
_SHADE = "background: rgb(245 165 36 / {:.2f})"
LEGEND = f"""<p>Each step <del>deletes</del> and <ins>inserts</ins>. <span class="shading">The
<span style="{_SHADE.format(0.6)}">darker</span> a word of the draft, the less the model wants to
keep it.</span> Point at a word or an edit for its probability.</p>
"""
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{style}</style>
<h1>{title}</h1>
"""
_PLACEHOLDER = "\u25a1"


def head(title: str) -> str:
    return _HEAD.format(title=title, style=STYLE)


def render(reports: Iterable[Report]) -> str:
    return head("Edits") + LEGEND + "".join(map(render_report, reports)) + "</html>\n"


def render_report(report: Report) -> str:
    """Return one report as a list, in which all of the user's text is escaped."""
    rows = [("source", escape(report.source))]
    if report.draft:
        rows.append(("draft", " ".join(map(_draft_word, report.draft_words))))
    if report.replaced:
        rows.append(("note", REPLACED))
    if report.terms:
        rows.append(("terms", escape(" | ".join(report.terms))))
    for number, step in enumerate(report.steps, 1):
        rows.append((f"step {number}", "".join(map(_span, step.spans))))
    rows.append(("output", escape(report.text)))
    return as_list(rows)


def as_list(rows: Iterable[tuple[str, str]]) -> str:
    """Return labels, each with some markup, as one list."""
    body = "".join(
        f'<dt>{label}</dt><dd class="{label.split()[0]}" dir="auto">{markup}</dd>\n'
        for label, markup in rows
    )
    return f"<dl>\n{body}</dl>\n"


def _span(span: Span) -> str:
    if span.action == "keep":
        return escape(span.text)
    space, text = span.space, span.words
    label = "" if span.probability is None else "probability: "
    title = f' title="{label}{span.evidence}"' if span.evidence else ""
    if span.action == "delete":
        return f"{space}<del{title}>{escape(text)}</del>"
    boxes = " ".join(_PLACEHOLDER * span.tokens)
    placeholders = f' data-placeholders="{boxes}"' if boxes else ""
    return f"{space}<ins{title}{placeholders}><span>{escape(text)}</span></ins>"


def _draft_word(word: DraftWord) -> str:
    shade = _SHADE.format(0.6 * (1 - word.keep_probability))
    title = f"kept: {word.keep_probability:.0%}"
    return f'<span style="{shade}" title="{title}">{escape(word.word)}</span>'
