"""The report of a run, for a reviewer: as JSON, and as a page like that of `explain`."""

import collections
import dataclasses
import itertools
import json
from collections.abc import Iterator
from html import escape
from typing import get_args

from fairseq_levt.text.diffs import Diff
from fairseq_levt.translation.explanation import page
from fairseq_levt.translation.projects.job import Action, Change

TITLE = "Translation report"
_ORDER = ("refused", "left", "translated", "reused", "removed", "kept")


class Report:
    def __init__(self, *, keeps_changes: bool) -> None:
        self.counts = collections.Counter[str]()
        self.notes: list[tuple[str, str]] = []  # each file that was not translated, and why
        self._changes: list[tuple[str, Change]] = []
        self._keeps_changes = keeps_changes

    def add(self, file: str, change: Change) -> None:
        self.counts[change.action] += 1
        if self._keeps_changes:
            self._changes.append((file, change))

    def summary(self) -> str:
        actions = (action for action in get_args(Action) if self.counts[action])
        return ", ".join(f"{self.counts[action]} {action}" for action in actions) or "none"

    def as_json(self) -> str:
        passages = [
            {"file": file, **dataclasses.asdict(change), "edits": _edits_as_json(change)}
            for file, change in self._sorted()
        ]
        report = {
            "title": TITLE,
            "counts": {action: self.counts[action] for action in get_args(Action)},
            "untranslated_files": [{"file": file, "reason": why} for file, why in self.notes],
            "passages": passages,
        }
        return json.dumps(report, ensure_ascii=False, indent=1) + "\n"

    def as_html(self) -> str:
        rows = [(change.action == "kept", _row(file, change)) for file, change in self._sorted()]
        notes = "".join(f"<li>{escape(file)}: {escape(why)}</li>\n" for file, why in self.notes)
        parts = [
            page.head(TITLE),
            f"<p>Passages: {self.summary()}. Those that need a person come first, and then the "
            "least confident. An edit <del>deletes</del> and <ins>inserts</ins>.</p>\n",
            *(row for is_kept, row in rows if not is_kept),
            _folded("Kept passages", "".join(row for is_kept, row in rows if is_kept)),
            _folded("Files that were not translated", notes and f"<ul>\n{notes}</ul>\n"),
        ]
        return "".join(parts) + "</html>\n"

    def _sorted(self) -> list[tuple[str, Change]]:
        def rank(row: tuple[str, Change]) -> tuple[int, float]:
            action, confidence = row[1].action, row[1].confidence
            group = _ORDER.index("translated" if action == "edited" else action)
            return group, 1.0 if confidence is None else confidence

        return sorted(self._changes, key=rank)


def _edits(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Yield the runs of text that an edit keeps, deletes and inserts."""
    diff = Diff(old, new)
    for is_kept, run in itertools.groupby(diff.pairs, lambda pair: diff.is_kept(*pair)):
        pairs = list(run)
        before = old[pairs[0][0].start : pairs[-1][0].stop]
        after = new[pairs[0][1].start : pairs[-1][1].stop]
        spans = [("keep", after)] if is_kept else [("delete", before), ("insert", after)]
        yield from (span for span in spans if span[1])


def _edits_as_json(change: Change) -> list[dict[str, str]] | None:
    if change.previous_text is None:
        return None
    return [{"action": a, "text": text} for a, text in _edits(change.previous_text, change.text)]


def _marked(old: str | None, new: str) -> str:
    tags = {"keep": "{}", "delete": "<del>{}</del>", "insert": "<ins>{}</ins>"}
    spans = [("keep", new)] if old is None else _edits(old, new)
    return "".join(tags[action].format(escape(text)) for action, text in spans)


def _row(file: str, change: Change) -> str:
    facts = [f"{file}, {change.place}", change.reason]
    facts += [] if change.confidence is None else [f"confidence {change.confidence:.0%}"]
    rows: list[tuple[str, str]] = [(change.action, escape("; ".join(filter(None, facts))))]
    rows += [("source", _marked(change.previous_source, change.source))] * bool(change.source)
    if change.previous_text is not None:
        rows.append(("edits", _marked(change.previous_text, change.text)))
    return page.as_list([*rows, ("output", escape(change.text))])


def _folded(title: str, markup: str) -> str:
    return markup and f"<details><summary>{title}</summary>\n{markup}</details>\n"
