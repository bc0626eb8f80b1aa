"""Runs `translate` on files, with a model whose translations and edits are easy to predict."""

import contextlib
import dataclasses
import io
import re
import shlex
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from fairseq_levt import cli
from tests.scripted_models import scripted

MARK = re.compile(r" ?\bKORR\d*")  # what a person adds to a translation in these tests


class Outcome(NamedTuple):
    status: int
    printed: str
    segments: list  # that reached the model


def editor(language="de", **options):
    """Return a translator that edits by translating afresh, and keeping a person's marks."""
    translator = scripted(language=language, **options)
    translate, translator.segments = translator.translate_segments, []

    def translate_segments(segments, **options):
        translator.segments += segments
        fresh = [dataclasses.replace(each, previous=None) for each in segments]
        results = translate(fresh, **options)
        return list(map(_with_marks, segments, results))

    translator.translate_segments, translator.can_overlap = translate_segments, False
    return translator


def _with_marks(segment, result):
    if isinstance(result, Exception) or not segment.previous:
        return result
    marks = "".join(MARK.findall(segment.previous.translation))
    return dataclasses.replace(result, text=result.text + marks)


def run(arguments, translator=None):
    translator, printed = translator or editor(), io.StringIO()
    with (
        mock.patch("fairseq_levt.cli.translate.open_translator", return_value=translator),
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(printed),
    ):
        status = cli.main(["translate", "model", *shlex.split(arguments)])
    return Outcome(status, printed.getvalue(), translator.segments)


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def read(name):
    return Path(name).read_bytes().decode()


def snapshot(folder="."):
    """Return what tells if any file under a folder is written again."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {
        path: (path.read_bytes(), path.stat().st_ino, path.stat().st_mtime_ns) for path in files
    }


def updated(suffix, old, change, new, language="de"):
    """Translate `old`, let a person `change` that, and update it to `new`.

    Returns the result and the outcome, after checking that one more run would write nothing.
    """
    arguments = f"--input en{suffix} --output out/a{suffix} --update"
    write(f"en{suffix}", old)
    assert not run(arguments, editor(language)).status
    first = read(f"out/a{suffix}")
    write(f"out/a{suffix}", change(first) if callable(change) else change or first)
    write(f"en{suffix}", new)
    outcome = run(arguments, editor(language))
    assert not outcome.status, outcome.printed
    before = snapshot("out")
    # A report makes the run read every passage again.
    again = run(f"{arguments} --report report.json", editor(language))
    assert (again.status, again.segments, snapshot("out")) == (0, [], before)
    return read(f"out/a{suffix}"), outcome
