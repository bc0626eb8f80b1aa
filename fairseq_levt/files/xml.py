"""XML parsing and language selection, for the TBX, TMX and XLIFF readers."""

import contextlib
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from lxml import etree

from fairseq_levt.errors import LevtError
from fairseq_levt.text.languages import english_name, is_like
from fairseq_levt.text.words import base_language

Element: TypeAlias = etree._Element
_NO_ENTITIES_OR_NETWORK: dict[str, Any] = {
    "resolve_entities": False,
    "no_network": True,
    "load_dtd": False,
}
LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"


def read(path: Path) -> bytes:
    with _reading(path):
        return path.read_bytes()


def parse(
    path: Path, roots: Sequence[str], kind: str, content: bytes | None = None
) -> "etree._ElementTree":
    """Parse a file, or its `content`, whose root must be one of these."""
    with _reading(path):
        file = io.BytesIO(read(path) if content is None else content)
        tree = etree.parse(file, etree.XMLParser(**_NO_ENTITIES_OR_NETWORK))
    _check_root(path, tree.getroot(), roots, kind)
    _check_no_entities(path, tree.getroot())
    return tree


def stream(path: Path, root: str, names: Sequence[str]) -> Iterator[Element]:
    """Yield the elements with these `names` one at a time, freeing each after use."""
    with _reading(path), path.open("rb") as file:
        tags = [f"{{*}}{name}" for name in names]
        events = etree.iterparse(file, tag=tags, **_NO_ENTITIES_OR_NETWORK)
        for _, element in events:
            _check_no_entities(path, element)
            yield element
            if (parent := element.getparent()) is not None:
                parent.remove(element)
        _check_root(path, events.root, [root], root.upper())


def name_of(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def text_of(element: Element) -> str:
    return "".join(map(str, element.itertext()))


def language(element: Element) -> str:
    return element.get(LANGUAGE) or element.get("lang") or ""


def in_language(parent: Element, wanted: str) -> list[Element]:
    """Return the children in the `wanted` locale, or else those in one like it."""
    children = [(child, language(child)) for child in parent.iterchildren("*")]
    exact = [c for c, own in children if own.lower().replace("-", "_") == wanted.lower()]
    return exact or [c for c, own in children if own and is_like(own, wanted)]


def choose_languages(
    path: Path, parent: Element, names: Sequence[str], languages: tuple[str, str], first: str
) -> tuple[str, str]:
    """Return the file's codes for the model's two languages.

    If the model's are not real codes, such as `src` and `tgt`, a bilingual file is read from its
    `first` language into the other.
    """
    groups = parent.iter(*(f"{{*}}{name}" for name in names))
    present = sorted({base_language(language(group)) for group in groups})
    if set(map(base_language, languages)) <= set(present) or not present:
        return languages
    others = [code for code in present if code != base_language(first)]
    if not all(map(english_name, languages)) and len(present) == 2 and len(others) == 1:
        return first, others[0]
    raise other_languages(path, present, languages)


def other_languages(path: Path, found: Sequence[str], wanted: tuple[str, str]) -> LevtError:
    return LevtError(
        f"{path} is in {' and '.join(found)}, but {wanted[0]} to {wanted[1]} is wanted; "
        "give a file for those languages."
    )


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except etree.XMLSyntaxError as error:
        cause = re.sub(r", line \d+, column \d+$", "", str(error.msg)).strip()
        raise LevtError(
            f"{path}, line {max(error.lineno or 1, 1)} is not well-formed XML: {cause}; fix it."
        ) from None
    except OSError as error:
        raise LevtError(f"Cannot read {path}: {error.strerror or error}; check the file.") from None


def _check_root(path: Path, root: Element, names: Sequence[str], kind: str) -> None:
    if name_of(root) not in names:
        raise LevtError(f"{path} is not {kind}: it starts with <{name_of(root)}>; check the file.")


def _check_no_entities(path: Path, parent: Element) -> None:
    for entity in parent.iter(etree.Entity):
        raise LevtError(
            f"{path}, line {next(entity.iterancestors()).sourceline} uses the entity "
            f"{entity.text}, and entities are never expanded; write its text in its place."
        )
