"""Adds the plural forms that the target language has and the source lacks, as copies of `other`."""

import re
from collections.abc import Collection, Iterator

from fairseq_levt.files.catalogues import icu
from fairseq_levt.files.locales.entry import Entry
from fairseq_levt.text.languages import locale_of

_CATEGORIES = ("zero", "one", "two", "few", "many")  # CLDR's, in its order, before `other`


def missing_forms(language: str, present: Collection[str], *, is_ordinal: bool) -> list[str]:
    if not (locale := locale_of(language)):
        return []
    needed = (locale.ordinal_form if is_ordinal else locale.plural_form).tags
    return [form for form in _CATEGORIES if form in needed and form not in present]


def added_entries(source: str, root: Entry, language: str) -> Iterator[tuple[range, str]]:
    """Yield the insertions for plurals that have an entry for each form, such as `file_one`."""
    for _, parent in root.walk():
        names = {child.name for child in parent.children or ()}
        for other in parent.children or ():
            found = re.fullmatch(r"(.*[_.]|)other", other.name)
            if not (found and other.text is not None and f"{found[1]}one" in names):
                continue
            present = [form for form in _CATEGORIES if found[1] + form in names]
            before, _, after = source[other.start : other.inside.start].rpartition("other")
            value = source[other.inside.start : other.end]
            space = re.search(
                r"(?:\r?\n)?[ \t]*\Z", source[max(other.start - 200, 0) : other.start]
            )
            between = parent.separator + (space[0] if space and other.start else "\n")
            forms = missing_forms(language, present, is_ordinal=found[1].endswith("_ordinal_"))
            added = "".join(before + form + after + value + between for form in forms)
            yield range(other.start, other.start), added


def with_branches(message: str, language: str) -> str:
    """Add the missing branches to each plural of an ICU message."""
    return _written(icu.parse(message), language) if icu.is_icu(message) else message


def _written(branch: icu.Branch, language: str) -> str:
    text = ""
    for part in branch:
        if isinstance(part, str):
            text += part
            continue
        parts = [each if isinstance(each, str) else _written(each, language) for each in part.parts]
        if kind := re.match(r"\{\s*\w+\s*,\s*(plural|selectordinal)\s*,", parts[0]):
            selectors = [re.split(r"[\s,}]", each[:-1].rstrip())[-1] for each in parts[:-1:2]]
            if "other" in selectors:
                at = 2 * selectors.index("other")
                before, _, after = parts[at].rpartition("other")
                present = selectors + ["one"] * ("=1" in selectors)
                forms = missing_forms(language, present, is_ordinal=kind[1] != "plural")
                added = "".join(f"{form}{after}{parts[at + 1]}}} " for form in forms)
                parts[at] = f"{before}{added}other{after}"
        text += "".join(parts)
    return text
