"""What a user names beside the model, and opening it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_levt.decoding.declaration import OptionTable, Prerequisite, option
from fairseq_levt.decoding.options import DECODING_OPTIONS
from fairseq_levt.files.glossary import Entries, Glossary
from fairseq_levt.files.memory import MATCH_THRESHOLD, Memory
from fairseq_levt.text.markup.spans import KINDS, Protection
from fairseq_levt.translation.pipeline.preprocessing import Preprocessor

_GLOSSARY = Prerequisite("--glossary")
REPEATABLE = ("glossary", "memory")  # These also take a list, in which the first takes precedence.


@dataclass(frozen=True, kw_only=True)
class Resources:
    """The options that act on the text before and after the model, for every family."""

    glossary: Path | str | Entries | Sequence[Path | str] | None = option(
        None, "look up terms in this glossary, which is a table or a TBX file"
    )
    strict_glossary: bool = option(
        False, "do not match a glossary's phrases in another case or inflection", needs=(_GLOSSARY,)
    )
    memory: Path | str | Sequence[Path | str] | None = option(
        None, "use the best match in this translation memory (PO, TMX, XLIFF or TSV) as the draft"
    )
    match_threshold: float | None = option(
        None,
        f"use only matches with at least this similarity (default: {MATCH_THRESHOLD})",
        between=(0.01, 1),
        needs=(Prerequisite("--memory", lambda settings: settings.get("memory")),),
    )
    protect: str | Sequence[str] | None = option(
        None,
        f"protect these kinds of span from any change: all, none, or some of {','.join(KINDS)}",
    )
    protect_pattern: str | None = option(None, "also protect what this regular expression matches")

    def __post_init__(self) -> None:
        for name, declared in RESOURCE_OPTIONS.items():
            value = getattr(self, name)
            for each in listed(value) if name in REPEATABLE else [value]:
                declared.check(each)
        RESOURCE_OPTIONS.check_prerequisites(vars(self), {})

    @classmethod
    def from_flags(cls, flags: object) -> "Resources":
        """Read the options from a command's flags. Unlike in Python, no glossary can come later."""
        values = {name: getattr(flags, name, None) for name in RESOURCE_OPTIONS}
        given = {name: value for name, value in values.items() if value is not None}
        if not given.get("glossary"):
            RESOURCE_OPTIONS.refuse_if_needing(_GLOSSARY, given)
        return cls(**given)

    def added_to(
        self, preprocessor: Preprocessor, usual_kinds: Sequence[str] = KINDS
    ) -> Preprocessor:
        """Open the files. The result protects the `usual_kinds` unless `protect` is given."""
        languages = preprocessor.source.language, preprocessor.target.language
        named = Protection.of(self.protect, self.protect_pattern)
        protection = (
            preprocessor.trained
            | named
            | Protection.of(usual_kinds if self.protect is None else ())
        )
        strict, threshold = self.strict_glossary, self.match_threshold
        glossaries = [Glossary(each, languages, strict=strict) for each in listed(self.glossary)]
        memories = list(map(Path, listed(self.memory)))
        return dataclasses.replace(
            preprocessor,
            named=named,
            protection=protection,
            glossaries=glossaries,
            memory=Memory.read(memories, languages, protection) if memories else None,
            match_threshold=MATCH_THRESHOLD if threshold is None else threshold,
        )


def listed(value: Any) -> list[Any]:
    """Return the value of a repeatable option as a list."""
    return list(value) if isinstance(value, list | tuple) else [value] if value else []


RESOURCE_OPTIONS = OptionTable(Resources)
ALL_OPTIONS = DECODING_OPTIONS | RESOURCE_OPTIONS
