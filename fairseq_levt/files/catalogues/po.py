"""Reads and fills gettext PO files with translate-toolkit, leaving other entries unchanged."""

import functools
import gettext
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fairseq_levt.errors import LevtError, import_extra
from fairseq_levt.files.catalogues.catalogue import Pair, UntranslatedEntry
from fairseq_levt.files.xml import other_languages
from fairseq_levt.text.caching import cached
from fairseq_levt.text.languages import are_different_languages, english_name
from fairseq_levt.text.markup.spans import Protection
from fairseq_levt.text.words import base_language

_CHARSET = re.compile(rb'"Content-Type:[^"]*charset= *(?! |CHARSET)([\w-]+)')
# A translator writes their own name or address in these entries, which no model can know.
_CREDITS = ("translator-credits", "translator_credits", "Your names", "Your emails")
_FIELDS = Protection.of("fields")


class PoCatalogue:
    def __init__(self, path: Path, languages: tuple[str, str]) -> None:
        pypo = import_extra("translate.storage.pypo", "translate-toolkit>=3.13", f"Reading {path}")
        self.path, self.language = path, languages[1]
        try:
            self.file = pypo.pofile.parsestring(_checked_bytes(path))
        except LevtError:
            raise
        except ValueError as error:
            raise LevtError(f"{path} is not a valid PO file: {error}; fix it.") from None
        own = self.file.parseheader().get("Language", "")
        if are_different_languages(own, self.language):
            raise other_languages(path, [own], languages)
        self.entries = [u for u in self.file.units if u.source and not u.isobsolete()]

    def pairs(self) -> Iterator[Pair]:
        for entry in self.entries:
            if entry.isfuzzy() or entry.source in _CREDITS:
                continue
            sources, targets = _strings(entry.source), _strings(entry.target)
            forms = {0: 0}
            if entry.hasplural():
                # If the singular and the plural share a form, it translates the plural.
                forms = {self._forms[1]: 0, self._forms[5]: 1}
            for form, side in forms.items():
                if form < len(targets):
                    yield Pair(sources[side], targets[form], entry.getcontext())

    def sources(self) -> Iterator[str]:
        return (source for entry in self.entries for source in _strings(entry.source))

    def blanks(self) -> Iterator[UntranslatedEntry]:
        for entry in self.entries:
            if not all(_strings(entry.target)) and entry.source not in _CREDITS:
                yield UntranslatedEntry(
                    f"The entry {str(entry.source)[:40]!r}",
                    _strings(entry.source),
                    functools.partial(self._fill, entry),
                    entry.getcontext(),
                    re.findall(r"[\w+-]+-format", "".join(entry.typecomments)),
                )

    def as_bytes(self) -> bytes:
        """Serialise the file, first adding the header fields that a template lacks."""
        header = self.file.parseheader()
        missing = {}
        if "charset=" not in header.get("Content-Type", "").replace("charset=CHARSET", ""):
            missing["Content_Type"] = "text/plain; charset=UTF-8"
        if not header.get("Language") and english_name(self.language):
            missing["Language"] = self.language
        if not self._own_plural_rule() and any(entry.hasplural() for entry in self.entries):
            missing["Plural_Forms"] = "nplurals={}; plural={};".format(*self._plural_rule())
        if missing:
            self.file.updateheader(add=True, **missing)
        return bytes(self.file)

    def _fill(self, entry: Any, translations: Sequence[str]) -> None:
        if entry.hasplural():
            old = _strings(entry.target)
            forms = [translations[side] for side in self._sides(_strings(entry.source))]
            entry.target = [(old[k:] or [""])[0] or form for k, form in enumerate(forms)]
        else:
            entry.target = translations[0]
        entry.markfuzzy()

    def _sides(self, sources: list[str]) -> list[int]:
        """Return for each plural form which source it translates: 0 singular, 1 plural."""
        count, forms = self._plural_rule()[0], self._forms[1:]
        # A form that is also used for 21 needs the number, which a singular like `One file` lacks.
        one, many = (sorted(span.text for span in _FIELDS.spans(text)) for text in sources)
        has_singular = count > 1 and (one == many or forms.count(forms[0]) == 1)
        return [0 if has_singular and form == forms[0] else 1 for form in range(count)]

    @cached
    def _forms(self) -> list[int]:
        """Return the plural form of each number, starting from 0."""
        try:
            return list(map(gettext.c2py(self._plural_rule()[1]), range(200)))
        except (ValueError, ZeroDivisionError):
            raise LevtError(f"{self.path} has a bad Plural-Forms line; fix it.") from None

    def _own_plural_rule(self) -> tuple[int, str] | None:
        count, expression = self.file.getheaderplural()
        return (int(count), expression) if str(count).isdecimal() and expression else None

    def _plural_rule(self) -> tuple[int, str]:
        from babel.messages.plurals import get_plural

        known = base_language(self.language) if english_name(self.language) else "en"
        usual = get_plural(known)
        return self._own_plural_rule() or (usual.num_plurals, usual.plural_expr)


def _strings(text: Any) -> list[str]:
    return [str(form) for form in getattr(text, "strings", [text or ""])]


def _checked_bytes(path: Path) -> bytes:
    """Read a file and check its charset, since the library would misread bad bytes as Latin-1."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise LevtError(f"Cannot read {path}: {error.strerror}; check the path.") from None
    charset = declared[1].decode() if (declared := _CHARSET.search(content)) else "UTF-8"
    try:
        content.decode(charset)
    except LookupError:
        raise LevtError(f"{path} names the unknown charset {charset}; fix its header.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise LevtError(f"{path}, line {line} is not {charset} text; save it as that.") from None
    return content
