"""A locale file whose messages can be replaced, in any of the formats."""

import codecs
import collections
import re
from collections.abc import Iterable, Mapping

from fairseq_levt.errors import LevtError
from fairseq_levt.files.catalogues.formats import Format, formats_named
from fairseq_levt.files.locales import flat, json, plurals, xml, yaml
from fairseq_levt.files.locales.entry import BadSyntax, Entry, Key
from fairseq_levt.text.languages import is_like
from fairseq_levt.text.lines import line_ending_error
from fairseq_levt.text.splicing import spliced

READERS = {
    "JSON": json.read,
    "YAML": yaml.read,
    "Android XML": xml.read_android,
    "Apple stringsdict": xml.read_stringsdict,
    "Apple strings": flat.read_strings,
    "Java properties": flat.read_properties,
}
_MARKS = {
    codecs.BOM_UTF8: "UTF-8",
    codecs.BOM_UTF16_LE: "UTF-16-LE",
    codecs.BOM_UTF16_BE: "UTF-16-BE",
}
_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}(?:[-_][A-Za-z0-9]{2,4}){0,2}")
_SETTING = re.compile(r"true|false|null|ltr|rtl|#[0-9a-fA-F]{3,8}|[a-z]{2}[-_][A-Z]{2}")
_PRINTF = re.compile(r"%(?:\d+\$)?(?:#@|[\d.]*l{0,2}[sdfiu@])")
_ENDS = r"(?i:\$\w*(?:start|end|open|close)\w*\$)"  # `$LINK_START$` must stay before its end.
# The fields of Android, Apple, i18next, web extensions, Rails and vue-i18n, in that order.
_FIELDS = (
    rf"{xml.UNTRANSLATED_PART}|%(?:\d+\$)?#@\w+@|\{{\{{[^{{}}]+\}}\}}|\$t\([^()]*\)"
    rf"|(?!{_ENDS})\$[\w@]+\$"
    r"|%\{\w+\}|@(?:\.\w+)?:(?:\([\w.-]+\)|[\w.-]*\w)"
)


class LocaleFile:
    """The entries of a file by their keys. `messages` are those that hold text to translate."""

    def __init__(
        self, name: str, file_format: str, content: bytes | str, languages: tuple[str, str]
    ) -> None:
        self.name, self.format, self.languages = name, file_format, languages
        self._charset = "UTF-8"
        text = content if isinstance(content, str) else self._decoded(content)
        if error := line_ending_error(text, name):
            raise error
        self.source = text.removeprefix("\ufeff")
        self._byte_order_mark = "\ufeff" * (text != self.source)
        self.root = self._read()
        # Rails and others put all keys under the name of the language, which is no part of a key.
        top, *others = self.root.children or [self.root]
        is_language = top.children and not others and self._is_language(top.name)
        self._language_entry = top if is_language else None
        if self._language_entry:
            top.name = ""
        self.entries = dict(self.root.walk())
        self.messages = {key: entry for key, entry in self.entries.items() if _is_message(entry)}

    def with_source(self, source: str) -> "LocaleFile":
        """Return the same file with another text."""
        if source == self.source:
            return self
        other = LocaleFile(self.name, self.format, source, self.languages)
        other._charset, other._byte_order_mark = self._charset, self._byte_order_mark
        return other

    def as_template(self) -> "LocaleFile":
        """Return this source file with the target language's name and plural forms."""
        language = self.languages[1]
        changes = list(plurals.added_entries(self.source, self.root, language))
        if top := self._language_entry:
            found = _LANGUAGE_CODE.search(self.source, top.start)
            changes += [(range(*found.span()), language.replace("_", "-"))] if found else []
        if locale := self.entries.get(("@@locale",)):
            changes.append((locale.inside, locale.spell(language)))
        return self.with_source(spliced(self.source, changes))

    def with_values(self, values: Mapping[Key, str]) -> str:
        """Return the text with some values replaced. They are given in the file's spelling."""
        return spliced(self.source, ((self.entries[k].inside, raw) for k, raw in values.items()))

    def raw(self, entry: Entry) -> str:
        return self.source[entry.inside.start : entry.inside.stop]

    def indent(self, entry: Entry) -> str:
        line = self.source[self.source.rfind("\n", 0, entry.start) + 1 : entry.start]
        return line[: len(line) - len(line.lstrip())]

    def spelling(self, entry: Entry, other: "LocaleFile", theirs: Entry) -> str:
        """Return what to write in `entry` for the value of an entry in an `other` file."""
        raw = other.raw(theirs)
        # In YAML, the meaning of a value that has several lines depends on its indent.
        if "\n" in raw and theirs.text and self.indent(entry) != other.indent(theirs):
            return entry.spell(theirs.text)
        return raw

    def formats(self, message: str) -> list[Format]:
        """Return the syntax of a message's fields. These files have no flags that name it."""
        if self.format == "Java properties" and re.search(r"\{\d", message):
            return formats_named(["java-format"])
        if _PRINTF.search(message):
            (c,) = formats_named(["c-format"])
            return [Format(f"{_FIELDS}|{c.numbered}", c.unnumbered, c.escapes)]
        return [Format(_FIELDS, _ENDS)] if re.search(f"{_FIELDS}|{_ENDS}", message) else []

    def safe_in_place_of(self, message: str, translation: str) -> str:
        """Curl the apostrophe of `d'{name}`, with which ICU would quote the field."""
        if self.format != "JSON" or "'{" in message:
            return translation
        return re.sub(r"(?<=\w)'(?=\{(?!\{))", "\u2019", translation)

    def encode(self, text: str) -> bytes:
        if self._charset == "Latin-1":
            text = "".join(c if ord(c) < 256 else flat.as_java_escape(c) for c in text)
        return (self._byte_order_mark + text).encode(self._charset)

    def _is_language(self, name: str) -> bool:
        return bool(_LANGUAGE_CODE.fullmatch(name)) and any(
            is_like(name, language) for language in self.languages
        )

    def _read(self) -> Entry:
        try:
            root = READERS[self.format](self.source)
        except BadSyntax as error:
            line = self.source.count("\n", 0, error.offset) + 1
            raise LevtError(
                f"{self.name}, line {line} is not valid {self.format}: {error.reason}; fix it."
            ) from None
        except RecursionError:
            raise LevtError(f"{self.name} is nested too deeply for a locale file.") from None
        if root.children is None:
            raise LevtError(f"{self.name} holds no keys, so it is not a locale file.")
        for _, entry in root.walk():
            _number_repeats(entry.children or ())
        return root

    def _decoded(self, content: bytes) -> str:
        self._charset = next((c for mark, c in _MARKS.items() if content.startswith(mark)), "UTF-8")
        try:
            text = content.decode(self._charset)
        except UnicodeDecodeError:
            text = "\0"
            if self.format == "Java properties":  # Java's own rule, since version 9
                self._charset, text = "Latin-1", content.decode("Latin-1")
        if "\0" in text:
            raise LevtError(f"{self.name} is not UTF-8 text; save it as that.")
        return text


def _is_message(entry: Entry) -> bool:
    return bool(entry.text and entry.text.strip() and not _SETTING.fullmatch(entry.text))


def _number_repeats(entries: Iterable[Entry]) -> None:
    """Give each entry a name of its own, though the file may have a key twice."""
    counts = collections.Counter[str]()
    for entry in entries:
        counts[entry.name] += 1
        if counts[entry.name] > 1:
            entry.name += f" ({counts[entry.name]})"
