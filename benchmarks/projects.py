"""Measures `translate` on a project: the speed of a folder, and an update over real history.

`speed` compares a folder of small Markdown files with one file that has the same text.

`history` takes two revisions of a project, each a folder of translated PO files. It makes the
earlier one a translated project, both as PO files and as Markdown pages with a paragraph for each
message. Then it updates that project to the later English, and compares with the later translation.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sacrebleu.metrics import TER

from fairseq_levt.files.catalogues.po_file import PoFile
from fairseq_levt.text.lines import plain_spaced


def translate(args: argparse.Namespace, source: Path, output: Path, *flags: object) -> float:
    """Run the command, and return its seconds of processor time, or of the clock with --clock."""
    command = ["translate", args.model, "--input", source, "--output", output, *flags]
    now = time.perf_counter if args.clock else lambda: sum(os.times()[2:4])
    start = now()
    done = subprocess.run(
        [sys.executable, "-m", "fairseq_levt", *map(str, command), f"--threads={args.threads}"],
        capture_output=True,
        text=True,
    )
    if not output.exists():
        sys.exit(done.stderr)
    return now() - start


def state_of(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def speed(args: argparse.Namespace, work: Path) -> None:
    lines = args.text.read_text("utf-8").splitlines()[: args.files * args.lines]
    pages = ["\n\n".join(lines[at :: args.files]) + "\n" for at in range(args.files)]
    for number, page in enumerate(pages):
        path = work / "en" / str(number // 50) / f"{number}.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, "utf-8")
    (work / "one.md").write_text("\n".join(pages), "utf-8")
    one = translate(args, work / "one.md", work / "un.md")
    folder = translate(args, work / "en", work / "fr", "--update")
    before = state_of(work / "fr")
    again = translate(args, work / "en", work / "fr", "--update")
    print(f"One file of {len(lines)} paragraphs: {one:.1f} s")
    print(f"{args.files} files, with records: {folder:.1f} s, or {one / folder:.0%} of that speed")
    print(f"No change: {again:.1f} s; anything written: {state_of(work / 'fr') != before}")


def translations(path: Path) -> dict[str, str]:
    """Return a PO file's finished translations, leaving out code and tables."""
    units = (unit for unit in PoFile(path).store.units if unit.istranslated())
    return {str(u.source): str(u.target) for u in units if re.fullmatch(r"[^\W\d].*", u.source)}


def msgstr_lines(path: Path) -> set[str]:
    return set(re.findall(r'(?m)^msgid (?:".*\n)+msgstr (?:".*\n)+', path.read_text("utf-8")))


def as_page(texts: list[str]) -> str:
    """Put a block of code after each paragraph, as something that is not prose."""
    return "".join(f"{text}\n\n```\nblock of code\n```\n\n" for text in texts)


def history(args: argparse.Namespace, work: Path) -> None:
    revisions = {}
    for folder in ("po", "pot", "en", "md"):
        (work / folder).mkdir()
    for number, name in enumerate(args.files):
        old, new = (translations(folder / name) for folder in (args.earlier, args.later))
        revisions[str(number)] = old, new
        shutil.copy(args.earlier / name, work / "po" / f"{number}.po")
        template = PoFile(args.later / name).store
        template.units = [unit for unit in template.units if not unit.isobsolete()]
        for unit in filter(lambda unit: unit.source, template.units):
            unit.target, unit.othercomments = "", []
            unit.markfuzzy(False)
        (work / "pot" / f"{number}.pot").write_bytes(bytes(template))
        (work / "en" / f"{number}.md").write_text(as_page([*old]), "utf-8")
        (work / "md" / f"{number}.md").write_text(as_page([*old.values()]), "utf-8")
    before = state_of(work / "md")
    translate(args, work / "en", work / "md", "--update")
    changed = sum(state_of(work / "md")[path] != stamp for path, stamp in before.items())
    print(f"Pages that adoption changed: {changed} of {len(before)}")
    for name, (_, new) in revisions.items():
        (work / "en" / f"{name}.md").write_text(as_page([*new]), "utf-8")
    for source, output in (("en", "md"), ("pot", "po")):
        report = work / f"{output}.json"
        translate(args, work / source, work / output, "--update", "--report", report)
        print(f"{output}: {json.loads(report.read_text('utf-8'))['counts']}")
        compare_edits(args, report, revisions)
    same = total = same_code = same_entries = entries = 0
    for (name, (old, new)), path in zip(revisions.items(), args.files, strict=True):
        page = (work / "md" / f"{name}.md").read_text("utf-8")
        kept = [old[source] for source in new if source in old]
        same, total = same + sum(as_page([text]) in page for text in kept), total + len(kept)
        same_code += page.split("\n\n")[1::2] == as_page([*new]).split("\n\n")[1::2]
        ids = {
            unit.source for unit in PoFile(args.later / path).store.units if not unit.isobsolete()
        }
        output = msgstr_lines(work / "po" / f"{name}.po")
        for lines in msgstr_lines(args.earlier / path):
            (unit,) = PoFile(Path(path), lines.encode()).store.units
            if unit.source in ids and unit.source in old:
                same_entries, entries = same_entries + (lines in output), entries + 1
    print(f"Unchanged paragraphs with the same bytes: {same} of {total}")
    print(f"Pages with exactly their source's blocks of code: {same_code} of {len(revisions)}")
    print(f"Unchanged PO entries with the same bytes: {same_entries} of {entries}")


def compare_edits(args: argparse.Namespace, report: Path, revisions: dict) -> None:
    """Print the TER of the edited passages, of their old translations, and of fresh ones."""
    rows = [
        row | {"reference": revisions[Path(row["file"]).stem][1].get(row["source"])}
        for row in json.loads(report.read_text("utf-8"))["passages"]
    ]
    rows = [row for row in rows if row["action"] == "edited" and row["reference"]]
    if not rows:
        return
    sources, fresh = report.with_suffix(".en"), report.with_suffix(".fr")
    sources.write_text("".join(f"{row['source']}\n" for row in rows), "utf-8")
    translate(args, sources, fresh)
    systems = {
        "updated": [row["text"] for row in rows],
        "left": [row["previous_text"] for row in rows],
        "afresh": fresh.read_text("utf-8").splitlines(),
    }
    ter = TER(references=[[plain_spaced(row["reference"]) for row in rows]])
    scores = {k: ter.corpus_score(list(map(plain_spaced, v)), None) for k, v in systems.items()}
    print(
        f"  TER of {len(rows)} edited:", ", ".join(f"{k} {v.score:.1f}" for k, v in scores.items())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--clock", action="store_true", help="time by the clock, on an idle machine"
    )
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("speed")
    command.set_defaults(run=speed)
    command.add_argument("text", type=Path, help="sentences, one a line")
    command.add_argument("--files", type=int, default=1000)
    command.add_argument("--lines", type=int, default=1, help="for each file")
    command = commands.add_parser("history")
    command.set_defaults(run=history)
    for name in ("earlier", "later"):
        command.add_argument(name, type=Path, help="a folder of PO files")
    command.add_argument("files", nargs="+", help="the PO files to use, by their paths in both")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        args.run(args, Path(work))


if __name__ == "__main__":
    main()
