"""`fairseq-levt translate` on whole files: one or a folder, afresh or with `--update`."""

import argparse
import collections
import contextlib
import functools
import itertools
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from fairseq_levt.cli.folders import File, holds_settings, list_files
from fairseq_levt.cli.outputs import check_free, open_output, staged
from fairseq_levt.cli.records import RecordedOutput, digest, read_if_there, recorded_outputs
from fairseq_levt.cli.segments import in_chunks
from fairseq_levt.cli.translating import Problems, chunk_size
from fairseq_levt.errors import LevtError
from fairseq_levt.files.formats import SUFFIXES
from fairseq_levt.files.record import Record, Unit, read_digests, read_record
from fairseq_levt.ops.workers import overlapped
from fairseq_levt.text.lines import open_input, shown_name
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.projects.job import Earlier, Job, Result, TranslatedFile
from fairseq_levt.translation.projects.jobs import for_formats, open_job
from fairseq_levt.translation.projects.memory import ProjectMemory
from fairseq_levt.translation.projects.report import Report
from fairseq_levt.translation.translator import Translator


@dataclass
class _Work:
    """A file that is to be translated, with what `--update` found of its last translation."""

    file: File
    source_digest: str = ""
    output: bytes | None = None
    record: bytes | None = None
    job: Job | None = None


class Run:
    """One run of the command, on a file or a folder."""

    def __init__(self, args: argparse.Namespace, translator: Translator) -> None:
        self.args, self.translator, self.languages = args, translator, translator.model.languages
        self.source, self.output = Path(args.input[0]), Path(args.output)
        self.is_folder, self.updates = self.source.is_dir(), args.update or args.check
        self.memory, self.problems = ProjectMemory(translator), Problems(translator)
        self.report = Report(keeps_changes=bool(args.report))
        self.failures, self.files_written, self.is_outdated = 0, 0, False

    def __call__(self, file_format: str | None) -> int:
        """Translate the input, which has this format unless it is a folder. Return the status."""
        files = [File(self.source, self.output, file_format)]
        if self.is_folder:
            files = list_files(self.source, self.output, self.languages)
        for path in self.args.report or ():
            if os.path.abspath(path) in {os.path.abspath(file.output) for file in files}:
                raise LevtError(f"--report {path} is also an output; choose another name.")
        self.translator = for_formats(self.translator, (file.format for file in files))
        works = list[_Work]()
        for file in files:
            with self._isolated(file):
                works += self._examine(file)
        if self.updates and self.is_folder:
            self._find_orphans(files)
        if self.args.check:
            for work in works:
                with self._isolated(work.file):
                    self._check(work)
        else:
            self._translate(works)
        self._sum_up()
        return int(self.is_outdated and self.args.check)

    @contextlib.contextmanager
    def _isolated(self, file: File) -> Iterator[None]:
        """In a folder, report a file's failure and go on."""
        try:
            yield
        except (LevtError, OSError, UnicodeError, RecursionError) as error:
            if not self.is_folder:
                raise
            message = str(error) if isinstance(error, LevtError) else f"{file.source}: {error}"
            tqdm.write(f"fairseq-levt: error: {message}", file=sys.stderr)
            self.report.notes.append((str(file.source), message))
            self.failures += 1

    def _examine(self, file: File) -> list[_Work]:
        """Return the work that a file needs. One that is not translated is copied here."""
        if self.is_folder and (file.format or file.is_copied):
            self._check_place(file)
        if not file.format:
            self._pass_over(file)
            return []
        if not (self.is_folder or self.updates):
            return [_Work(file)]
        content, output = self._read(file), RecordedOutput(file.output)
        work = _Work(file, digest(content))
        if self.updates:
            if not self.args.check:
                output.recover()
            work.output, work.record = read_if_there(output.path), output.read_record()
        digests = f"{work.source_digest} {digest(work.output)} {' '.join(self.languages)}"
        if work.record and not self.args.report and read_digests(work.record) == digests:
            self.memory.add(functools.partial(self._units, output))
            return []
        was_translated = work.record and not _copy_digests(work.record)
        if self.is_folder and not was_translated and holds_settings(file, content, self.languages):
            self._pass_over(file._replace(reason="settings or data, and not messages"))
            return []
        if work.output is not None or work.record:
            # Such a job is opened now, since its translations are the memory of all others.
            work.job = self._open(work, content)
        return [work]

    def _check_place(self, file: File) -> None:
        """Refuse an output that a link would put outside the folder, or among the sources."""
        output, (source, root) = RecordedOutput(file.output), self._roots
        if not all(root in path.parents for path in (output.path, output.record_path.resolve())):
            raise LevtError(f"{file.output} leads out of {self.output}; remove the link.")
        if root in source.parents and source in output.path.parents:
            raise LevtError(f"{file.output} would be inside the input; choose another --output.")
        if not self.updates:
            check_free(output.path, overwrite=self.args.overwrite, is_a_copy=True)

    @functools.cached_property
    def _roots(self) -> tuple[Path, Path]:
        return self.source.resolve(), self.output.resolve()

    def _read(self, file: File) -> bytes:
        with open_input(str(file.source)) as stream:
            return stream.read()

    def _open(self, work: _Work, content: bytes | str) -> Job:
        earlier = None
        if self.updates:
            path = RecordedOutput(work.file.output).record_path
            record = read_record(path, work.record, self.languages) if work.record else None
            present = work.output if work.output and work.output.strip() else None
            if copied := _copy_digests(work.record):
                record, present = None, None if copied == [digest(present)] * 2 else present
            if record:
                lost = [unit for unit in record.units if unit.is_by_a_person] * (not present)
                self.memory.add(lambda: [*record.earlier, *lost])
            earlier = Earlier(str(work.file.output), present, record, self.memory)
        name = shown_name(str(work.file.source))
        return open_job(name, content, self.translator, earlier, work.file.format)

    def _units(self, output: RecordedOutput) -> list[Unit]:
        """Return the translations in an unchanged file's record. A damaged one has none."""
        with contextlib.suppress(LevtError, OSError):
            record = read_record(output.record_path, output.read_record() or b"", self.languages)
            return [*record.earlier, *record.units]
        return []

    def _pass_over(self, file: File) -> None:
        """Copy a file that is not translated, so that links to it work, or else skip it."""
        verb = "copied" if file.is_copied else "skipped"
        if file.is_copied and self.updates:
            self._update_copy(file)
        elif file.is_copied:
            with staged(file.output, overwrite=self.args.overwrite, is_a_copy=True) as path:
                shutil.copy(file.source, path)
        self.report.notes.append((str(file.source), f"{verb}, {file.reason}"))

    def _update_copy(self, file: File) -> None:
        """Copy a file again, unless a person has replaced the copy, as with a French screenshot."""
        output, source = RecordedOutput(file.output), digest(file.source)
        old, present = read_digests(output.read_record() or b""), digest(output.path)
        is_stale = present != source and (not present or old == f"{present} {present}")
        if self.args.check:
            if is_stale:
                self._out_of_date(file.output, "it is not a copy of its source")
            return
        if not is_stale and present != source and old and not old.startswith(source):
            self._warn(f"{file.output} is left, because a person replaced it; its source changed.")
        if is_stale or old != f"{source} {present}":
            record = Record(digests=f"{source} {source if is_stale else present}")
            content = self._spelled(record, file)
            output.write(file.source if is_stale else None, content, present)

    def _find_orphans(self, files: list[File]) -> None:
        """Report each output whose source is gone. Its passages may have moved to another file."""
        outputs = {file.output for file in files}
        for path in itertools.filterfalse(outputs.__contains__, recorded_outputs(self.output)):
            output = RecordedOutput(path)
            # A record that cannot be read may be another language's.
            with contextlib.suppress(LevtError, OSError):
                work = _Work(File(path, path, SUFFIXES.get(path.suffix.lower())))
                work.output, work.record = read_if_there(path), output.read_record()
                record = read_record(output.record_path, work.record or b"", self.languages)
                # Another command may have written it, from a source outside this folder.
                if work.output is None or os.path.exists(path.parent / record.source_path):
                    self.memory.add(functools.partial(self._units, output))
                elif self.args.check:
                    self._out_of_date(path, "its source is gone")
                else:
                    self._warn(f"{path} is left, but its source is gone; delete it.")
                    self.report.notes.append((str(path), "left, its source is gone"))
                    if work.file.format:
                        self._open(work, record.source or work.output)

    def _check(self, work: _Work) -> None:
        job, path = work.job, work.file.output
        if not job or work.output is None:
            self._out_of_date(path, "it does not exist")
        elif job.segments:
            reason = "it has passages to translate or edit"
            self._out_of_date(path, reason if work.record else f"it has no record, or {reason[3:]}")
        elif (done := job.finish([])).content != work.output:
            self._out_of_date(path, "its source has changed")
        elif any(unit.is_open for unit in done.record.units):
            self._out_of_date(path, "it has passages that a person must bring up to date")

    def _out_of_date(self, path: Path, reason: str) -> None:
        self.is_outdated = True
        print(f"{path} is out of date: {reason}.")

    def _translate(self, works: list[_Work]) -> None:
        """Decode all files in shared batches, and write each file once it is whole."""
        waiting, results = collections.deque[tuple[_Work, Job]](), collections.deque[Result]()
        bar = tqdm(total=len(works), unit=" files", disable=None, leave=False)

        def segments() -> Iterator[Segment]:
            for work in works:
                own = list[Segment]()
                with self._isolated(work.file):
                    job, work.job = work.job or self._open(work, self._read(work.file)), None
                    own = job.segments
                    waiting.append((work, job))
                if not self.is_folder:
                    bar.unit = " passages"
                    bar.reset(len(own))
                yield from own

        chunks = in_chunks(segments(), chunk_size(self.translator))
        run = overlapped if self.translator.can_overlap else map
        with bar:
            for chunk in itertools.chain(run(self.translator.translate_segments, chunks), [[]]):
                results += chunk
                bar.update(len(chunk) * (not self.is_folder))
                while waiting and len(waiting[0][1].segments) <= len(results):
                    work, job = waiting.popleft()
                    own = [results.popleft() for _ in job.segments]
                    with self._isolated(work.file):
                        self._store(work, job.finish(own))
                    bar.update(self.is_folder)

    def _store(self, work: _Work, done: TranslatedFile) -> None:
        output, is_new = RecordedOutput(work.file.output), done.content != work.output
        if self.updates:
            is_in_place = os.path.realpath(work.file.source) == str(output.path)
            new = digest(done.content)
            if not (done.refusals or any(unit.is_open for unit in done.record.units)):
                source = new if is_in_place else work.source_digest
                done.record.digests = f"{source} {new} {' '.join(self.languages)}"
            record = self._spelled(done.record, work.file)
            if is_new or record != work.record:
                output.write(done.content if is_new else None, record, digest(work.output))
        else:
            name = str(work.file.output) if self.is_folder else self.args.output
            with open_output(name, overwrite=self.args.overwrite) as file:
                file.write(done.content)
                if self.args.overwrite:  # The record would describe a text that is gone.
                    output.recover()
                    output.record_path.unlink(missing_ok=True)
        self.files_written += is_new
        for refusal in done.refusals:
            self.problems.refuse(refusal)
        for change in done.changes:
            self.report.add(done.name, change)
            if change.reason and change.action != "refused":
                quoted = change.text or change.source
                self._warn(f"{done.name}, {change.place} ({quoted[:40]!r}): {change.reason}.")

    def _spelled(self, record: Record, file: File) -> bytes:
        folder = os.path.dirname(os.path.realpath(file.output))
        record.source_path = os.path.relpath(
            file.source.parent.resolve() / file.source.name, folder
        )
        return record.as_bytes(self.languages)

    def _warn(self, message: str) -> None:
        tqdm.write(f"fairseq-levt: warning: {message}", file=sys.stderr)

    def _sum_up(self) -> None:
        for path in self.args.report or ():
            text = (
                self.report.as_json() if path.suffix.lower() == ".json" else self.report.as_html()
            )
            with staged(path, overwrite=True) as file:
                file.write_text(text, "utf-8", "backslashreplace")
        if not self.args.check:
            for line in _grouped(self.report.notes):
                print(line, file=sys.stderr)
            files = f" Files written: {self.files_written}." * (self.is_folder or self.updates)
            counts = f"Passages: {self.report.summary()}." if self.report.counts else "No change."
            print(counts + files, file=sys.stderr)
        if self.failures:
            raise LevtError(f"{self.failures} of the files could not be translated; see above.")
        if self.report.counts["translated"] or self.problems.refused:
            self.problems.finish("passages", "they stay as they were")


def _copy_digests(record: bytes | None) -> list[str]:
    """Return the two digests in the record of a copied file. A translation's also has languages."""
    digests = read_digests(record or b"").split()
    return digests if len(digests) == 2 else []


def _grouped(notes: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Yield a line for each reason why files were copied or skipped."""
    names = collections.defaultdict[str, list[str]](list)
    for name, note in notes:
        if note.startswith(("copied, ", "skipped, ")):
            names[note].append(name)
    for note, own in names.items():
        verb, _, reason = note.partition(", ")
        yield f"{verb.title()} without translation ({reason}): {', '.join(own)}"
