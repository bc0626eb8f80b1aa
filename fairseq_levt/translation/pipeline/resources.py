"""What a user names beside the model, and opening it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_levt.errors import LevtError
from fairseq_levt.files.glossary import Entries, Glossary
from fairseq_levt.files.memory import MATCH_THRESHOLD, Memory
from fairseq_levt.text.spans import Protection
from fairseq_levt.translation.pipeline.planning import Planner


@dataclass(frozen=True, kw_only=True)
class Resources:
    """Each field is named after its flag."""

    glossary: Path | str | Entries | None = None
    strict_glossary: bool = False
    memory: Path | str | None = None
    match_threshold: float | None = None
    protect: str | Sequence[str] | None = None
    protect_pattern: str | None = None

    @classmethod
    def from_flags(cls, flags: object) -> "Resources":
        names = (item.name for item in dataclasses.fields(cls))
        given = cls(**{name: getattr(flags, name) for name in names if hasattr(flags, name)})
        if given.strict_glossary and not given.glossary:
            raise LevtError("--strict-glossary needs --glossary; add that, or drop it.")
        return given

    def __post_init__(self) -> None:
        if self.match_threshold is not None and not self.memory:
            raise LevtError("--match-threshold needs --memory; add that, or drop it.")

    def added_to(self, planner: Planner) -> Planner:
        languages = planner.source.language, planner.target.language
        protection = planner.trained | Protection.of(self.protect, self.protect_pattern)
        strict, threshold = self.strict_glossary, self.match_threshold
        return dataclasses.replace(
            planner,
            protection=protection,
            glossaries=[Glossary(self.glossary, languages, strict=strict)] if self.glossary else [],
            memory=Memory.read(Path(self.memory), languages, protection) if self.memory else None,
            match_threshold=MATCH_THRESHOLD if threshold is None else threshold,
        )
