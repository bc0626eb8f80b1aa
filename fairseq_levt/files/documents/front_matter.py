"""Finds the title and the description in a page's front matter, which is YAML or TOML."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator

import yaml

from fairseq_levt.files.documents.passages import Contents
from fairseq_levt.text.languages import is_like

FRONT_MATTER = re.compile(
    r"(?ms)\A(---|\+\+\+)[ \t]*\r?\n(?=\s*[\w-]+ ?[:=]|[ \t]*\S)(.*?)^(?:\1|\.\.\.)[ \t]*\r?$"
)
_PROSE_KEYS = "description excerpt linktitle sidebar_label subtitle summary title".split()
_TOML_STRING = re.compile(r"""(?m)^(\w+) *= *("(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*(?:#|\r?$)""")


def read(source: str, contents: Contents, language: str) -> None:
    if not (found := FRONT_MATTER.match(source)):
        return
    is_yaml = found[1] == "---"
    for key, start, raw, text in (_yaml_values if is_yaml else _toml_values)(found[2]):
        start += found.start(2)
        if key.lower() in _PROSE_KEYS:
            spell = functools.partial(_spelled, may_be_plain=raw[0] not in "\"'")
            contents.add_quoted(start, raw, text, spell)
        elif key == "lang" and is_like(text, language) and text in raw:
            start += raw.index(text)
            contents.language_codes.append(range(start, start + len(text)))


def _yaml_values(block: str) -> Iterator[tuple[str, int, str, str]]:
    """Yield each top-level key with the start, the spelling and the text of its string."""
    with contextlib.suppress(yaml.YAMLError, RecursionError):  # A template is no YAML, and stays.
        root = yaml.compose(block, yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode) or root.flow_style:
            return
        for key, value in root.value:
            raw = block[value.start_mark.index : value.end_mark.index].rstrip()
            if value.tag.endswith(":str") and raw[:1] not in "&!":
                yield str(key.value), value.start_mark.index, raw, value.value


def _toml_values(block: str) -> Iterator[tuple[str, int, str, str]]:
    for found in _TOML_STRING.finditer(re.split(r"(?m)^\[", block)[0]):
        with contextlib.suppress(ValueError):
            text = json.loads(found[2]) if found[2][0] == '"' else found[2][1:-1]
            yield found[1], found.start(2), found[2], text


def _spelled(text: str, *, may_be_plain: bool) -> str:
    """Write a string without quotes if YAML reads it back. JSON's quoting suits TOML too."""
    with contextlib.suppress(yaml.YAMLError, ValueError):
        if may_be_plain and yaml.safe_load(f"key: {text}") == {"key": text}:
            return text
    return json.dumps(text, ensure_ascii=False)
