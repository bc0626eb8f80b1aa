"""Decides what `translate` does with each file of a folder: translate it, copy it, or skip it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fairseq_levt.files.formats import CATALOGUE_FORMATS, LOCALE_FORMATS, SUFFIXES
from fairseq_levt.text.languages import english_name, is_like

_TOOLS_FOLDERS = ("node_modules", "__pycache__")
_READ_BY_PROGRAMS = re.compile(r"(?i)(?:.*requirements|constraints|robots|cmakelists).*\.txt")
_LANGUAGE_CODE = re.compile(r"(?<![^/._-])[a-z]{2}(?:[-_]r?[A-Z][A-Za-z]{1,3})?(?=[/.])")
_LOCALE_WORD = re.compile(
    r"(?i)(?<![a-z])(?:i18n|l10n|intl|langs?|languages|locales?|messages|strings|translations?)"
    r"(?![a-z])"
)
_STARTS_AS_TEXT = re.compile(r"[^\W\d_a-z](?:[^\W\d_A-Z]| )|[%{<]|(?:[^\W\d_]+,? ){2}[^\W\d_]")


class File(NamedTuple):
    source: Path
    output: Path
    format: str | None  # None if it is not translated
    reason: str = ""  # why not
    is_copied: bool = True  # if it is not translated


def list_files(source: Path, output: Path, languages: tuple[str, str]) -> list[File]:
    """List the files under a `source` folder, each with its place under the `output` folder."""
    found = list(_walk(source, source.resolve(), output.resolve()))
    names = {path.relative_to(source).as_posix() for path, _ in found}
    originals = {_without_language(name, languages[0]) for name in names} | names
    is_in_place, files = source.resolve() == output.resolve(), []
    for path, reason in found:
        name = path.relative_to(source).as_posix()
        file = File(path, output / name, SUFFIXES.get(path.suffix.lower()))
        is_template = path.suffix == ".pot"
        if reason:
            file = file._replace(format=None, reason=reason, is_copied=False)
        elif not file.format or _READ_BY_PROGRAMS.fullmatch(path.name):
            file = file._replace(format=None, reason="not in a format that can be translated")
        elif _is_in_another_language(name, file.format, originals, languages):
            file = file._replace(format=None, reason="named for another language")
        elif is_template and (is_in_place or name.removesuffix("t") in names):
            file = file._replace(format=None, reason="a template")
        elif is_template:
            file = file._replace(output=file.output.with_suffix(".po"))
        if is_in_place and file.format not in CATALOGUE_FORMATS.values():
            reason = file.reason or "only a catalogue can be translated in place"
            file = file._replace(format=None, reason=reason, is_copied=False)
        files.append(file)
    return files


def holds_settings(file: File, content: bytes, languages: tuple[str, str]) -> bool:
    """Tell a file such as `package.json` from a locale file, by its name or else its values."""
    if not file.format or file.format not in LOCALE_FORMATS.values() or "Apple" in file.format:
        return False
    if file.format == "Android XML":
        return not re.search(rb"<resources[\s>][\s\S]*<(?:string|plurals)", content)
    name, path = file.source.name, "/".join(file.source.absolute().parts[-3:])
    if _LOCALE_WORD.search(path) or _without_language(name, languages[0]) != name:
        return False
    from fairseq_levt.files.locales.locale_file import LocaleFile

    messages = LocaleFile(str(file.source), file.format, content, languages).messages.values()
    return 2 * sum(bool(_STARTS_AS_TEXT.match(each.text or "")) for each in messages) <= len(
        messages
    )


def _walk(folder: Path, root: Path, output: Path) -> Iterator[tuple[Path, str]]:
    """Yield each path in order, with the reason if it cannot be read as one of the files."""
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        yield folder, f"unreadable ({error.strerror})"
        return
    for entry in entries:
        path = Path(entry.path)
        real = Path(os.path.realpath(path)) if entry.is_symlink() or entry.is_dir() else None
        if real and output != root and root in output.parents and real.is_relative_to(output):
            continue
        if entry.name.startswith(".") or entry.name in _TOOLS_FOLDERS:
            yield from [(path, "hidden, or a tool's")] * (entry.name != ".levt")
        elif real and not real.is_relative_to(root):
            yield path, "a link that leads out of the folder"
        elif os.path.isdir(path) and real:
            parents = (folder, *folder.parents)
            is_loop = entry.is_symlink() and any(real == each.resolve() for each in parents)
            yield from (
                [(path, "a link to a folder above it")] if is_loop else _walk(path, root, output)
            )
        else:
            yield path, "" if os.path.isfile(path) else "not an ordinary file"


def _without_language(name: str, language: str) -> str:
    return _LANGUAGE_CODE.sub(lambda code: "*" if is_like(code[0], language) else code[0], name)


def _is_in_another_language(
    name: str, file_format: str, originals: set[str], languages: tuple[str, str]
) -> bool:
    """Find `de.json` beside `en.json`, or `README.de.md` beside `README.md`."""
    for code in _LANGUAGE_CODE.finditer(name):
        if is_like(code[0], languages[0]) or not english_name(code[0]):
            continue
        before, after = name[: code.start()], name[code.end() :]
        is_whole = before[-1:] in ("", "/")
        if file_format in CATALOGUE_FORMATS.values():
            if is_whole and not is_like(code[0], languages[1]):
                return True
        elif {f"{before}*{after}", f"{before}Base{after}"} & originals or (
            not is_whole and before[:-1] + after in originals
        ):
            return True
    return False
