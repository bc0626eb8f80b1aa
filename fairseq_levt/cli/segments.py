"""The input of `fairseq-levt translate`: plain lines or JSON Lines, as they arrive."""

import argparse
import difflib
import itertools
import json
import queue
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from fairseq_levt.errors import LevtError
from fairseq_levt.text.lines import scan_inputs, shown_names, split_terms, without_ending
from fairseq_levt.translation.pipeline.segment import Segment

T = TypeVar("T")
_JSON_KEYS = ("source", "draft", "terms")
_JSON_FORM = 'write {"source": "...", "draft": "...", "terms": ["..."]}'
_PAUSE_SECONDS = 0.002  # A writer that is silent for this long may be waiting for its answer.


class InputLine(NamedTuple):
    segment: Segment | LevtError  # or why the line is refused
    other_keys: Mapping[str, Any] = {}  # of its JSON object, which pass through to the output


def read_segments(args: argparse.Namespace) -> Iterator[InputLine]:
    """Read each line's source, with its draft and terms, as a command's flags say."""
    draft_lines = scan_inputs(args.drafts) if args.drafts else None
    drafts = shown_names(args.drafts or ())
    for number, line in enumerate(scan_inputs(args.input), 1):
        draft = next(draft_lines, None) if draft_lines else ""
        if draft is None:
            raise LevtError(f"{drafts} ends before line {number}; give a draft for each line.")
        if isinstance(line, LevtError):
            yield InputLine(line)
        elif isinstance(draft, LevtError):
            yield InputLine(draft)
        elif args.json_input:
            yield _from_json(number, line)
        else:
            source, terms = split_terms(line) if args.constraints else (without_ending(line), [])
            draft = without_ending(draft) if draft.strip() else None
            yield InputLine(Segment(source, draft, terms))
    if draft_lines and next(draft_lines, None) is not None:
        raise LevtError(f"{drafts} has more lines than the input; give a draft for each line.")


def _from_json(number: int, line: str) -> InputLine:
    if not line.strip():
        return InputLine(Segment(""))
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        fields = None
    fields = fields if isinstance(fields, dict) else {}
    others = {key: fields.pop(key) for key in list(fields) if key not in _JSON_KEYS}
    if "source" not in fields:
        reason = "it is not a JSON object with a source"
    elif misspelt := _misspelt(others, [key for key in _JSON_KEYS if key not in fields]):
        reason = misspelt
    elif not isinstance(fields.get("terms"), list | None):
        reason = "its terms are not a list"
    elif not isinstance(fields.get("draft"), str | None):
        reason = "its draft is not text"
    else:
        return InputLine(Segment(**fields), others)
    return InputLine(LevtError(f"Line {number} is refused: {reason}; {_JSON_FORM}."), others)


def _misspelt(others: Mapping[str, Any], missing: list[str]) -> str | None:
    """Name a key such as `drafts`, which would be ignored silently if it passed through."""
    for key in others:
        if meant := difflib.get_close_matches(key.lower(), missing, cutoff=0.85):
            return f"its key {key!r} looks like a misspelling of {meant[0]!r}"
    return None


def in_chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield the items in chunks of a fixed size. This suits a file, where reading never waits."""
    remaining = iter(items)
    while chunk := list(itertools.islice(remaining, size)):
        yield chunk


def as_they_arrive(items: Iterator[T], size: int) -> Iterator[list[T]]:
    """Yield chunks of up to `size` items, without waiting for a writer that has paused."""
    waiting: queue.Queue[T] = queue.Queue(size)
    failures: list[Exception] = []

    def read() -> None:
        try:
            for item in items:
                waiting.put(item)
        except Exception as failure:
            failures.append(failure)

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    chunk: list[T] = []
    while reader.is_alive() or not waiting.empty():
        try:
            chunk.append(waiting.get(timeout=_PAUSE_SECONDS if chunk else 0.1))
            is_ready = len(chunk) == size
        except queue.Empty:
            is_ready = bool(chunk)
        if is_ready:
            yield chunk
            chunk = []
    if chunk:
        yield chunk
    if failures:
        raise failures[0]
