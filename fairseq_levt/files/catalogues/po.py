"""Reads and fills gettext PO files, leaving other entries unchanged."""

import functools
import gettext
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fairseq_levt.errors import LevtError
from fairseq_levt.files.catalogues.catalogue import COMMENT_MARK, Pair, UntranslatedEntry
from fairseq_levt.files.catalogues.po_file import PoFile
from fairseq_levt.files.xml import other_languages
from fairseq_levt.text.caching import cached
from fairseq_levt.text.languages import are_different_languages, english_name, is_like
from fairseq_levt.text.lines import plain_spaced
from fairseq_levt.text.markup.spans import Protection
from fairseq_levt.text.words import base_language

# A translator writes their own name or address in these entries, which no model can know.
_CREDITS = ("translator-credits", "translator_credits", "Your names", "Your emails")
_FIELDS = Protection.of("fields")


class PoCatalogue:
    def __init__(
        self, path: Path, languages: tuple[str, str], content: bytes | None = None
    ) -> None:
        self.path, self.language, self.file = path, languages[1], PoFile(path, content)
        self.entries = [u for u in self.file.store.units if u.source and not u.isobsolete()]
        own = self.file.store.parseheader().get("Language", "")
        # Some tools write the source language into a template, and copy each source to its msgstr.
        self._is_template = are_different_languages(own, self.language)
        if self._is_template:
            are_copies = (
                set(_strings(u.target)) <= {"", *_strings(u.source)} for u in self.entries
            )
            if not (is_like(own, languages[0]) and all(are_copies)):
                raise other_languages(path, [own], languages)
            for entry in filter(lambda entry: any(_strings(entry.target)), self.entries):
                entry.target = ""
                self.file.changed.append(entry)

    def pairs(self) -> Iterator[Pair]:
        for entry in self.entries:
            if not entry.isfuzzy() and entry.source not in _CREDITS:
                yield from self._pairs(entry, _strings(entry.source))

    def sources(self) -> Iterator[str]:
        return (source for entry in self.entries for source in _strings(entry.source))

    def blanks(self) -> Iterator[UntranslatedEntry]:
        for entry in self.entries:
            if not all(_strings(entry.target)) and entry.source not in _CREDITS:
                yield self._described(entry, keeps_forms=True)

    def outdated(self) -> Iterator[UntranslatedEntry]:
        """Yield the fuzzy entries that `msgmerge --previous` left with their previous source."""
        for entry in self.entries:
            is_translated = all(_strings(entry.target)) and entry.source not in _CREDITS
            if entry.isfuzzy() and entry.prev_msgid and is_translated:
                old = _strings(entry.prev_source)
                pairs = list(self._pairs(entry, [old[0], old[-1]]))
                previous = [pairs[0], pairs[-1]][: len(_strings(entry.source))] if pairs else []
                yield self._described(entry, keeps_forms=False)._replace(previous=previous)

    def as_bytes(self) -> bytes:
        """Serialise the file, first adding the header fields that a template lacks."""
        missing = {}
        has_language = self.file.store.parseheader().get("Language") and not self._is_template
        if not has_language and english_name(self.language):
            missing["Language"] = self.language
        needs_rule = self._is_template or any(entry.hasplural() for entry in self.entries)
        if needs_rule and not self._own_plural_rule():
            missing["Plural_Forms"] = "nplurals={}; plural={};".format(*self._plural_rule())
        return self.file.as_bytes(**missing)

    def _pairs(self, entry: Any, sources: Sequence[str]) -> Iterator[Pair]:
        """Pair a singular and a plural source with the entry's forms that translate them."""
        targets = _strings(entry.target)
        # If the singular and the plural share a form, it translates the plural.
        forms = {self._forms[1]: 0, self._forms[5]: 1} if entry.hasplural() else {0: 0}
        for form, side in forms.items():
            if form < len(targets):
                yield Pair(sources[side], targets[form], entry.getcontext())

    def _described(self, entry: Any, *, keeps_forms: bool) -> UntranslatedEntry:
        flags = (flag.strip() for line in entry.typecomments for flag in line.split(",")[1:])
        return UntranslatedEntry(
            f"The entry {str(entry.source)[:40]!r}",
            _strings(entry.source),
            functools.partial(self._fill, entry, keeps_forms=keeps_forms),
            entry.getcontext(),
            [flag for flag in flags if flag.endswith(("-format", "-text"))],
            comment=functools.partial(self._comment, entry),
        )

    def _fill(self, entry: Any, translations: Sequence[str], *, keeps_forms: bool) -> None:
        translations = list(map(self.file.spelled, translations))
        if entry.hasplural():
            old = _strings(entry.target) if keeps_forms else []
            forms = [translations[side] for side in self._sides(_strings(entry.source))]
            entry.target = [(old[k:] or [""])[0] or form for k, form in enumerate(forms)]
        else:
            entry.target = translations[0]
        # The translation is no longer that of the previous source.
        entry.prev_msgctxt, entry.prev_msgid, entry.prev_msgid_plural = [], [], []
        entry.markfuzzy()
        self.file.changed.append(entry)

    def _comment(self, entry: Any, text: str) -> None:
        mark = f"# {COMMENT_MARK}"
        others = [line for line in entry.othercomments if not line.startswith(mark)]
        text = plain_spaced(text).encode(self.file.charset, "replace").decode(self.file.charset)
        entry.othercomments = [*others, f"{mark}{text}\n"]
        self.file.changed.append(entry)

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
        if self._is_template:  # Its rule is that of the source language.
            return None
        count, expression = self.file.store.getheaderplural()
        return (int(count), expression) if str(count).isdecimal() and expression else None

    def _plural_rule(self) -> tuple[int, str]:
        from babel.messages.plurals import get_plural

        known = base_language(self.language) if english_name(self.language) else "en"
        usual = get_plural(known)
        return self._own_plural_rule() or (usual.num_plurals, usual.plural_expr)


def _strings(text: Any) -> list[str]:
    return [str(form) for form in getattr(text, "strings", [text or ""])]
