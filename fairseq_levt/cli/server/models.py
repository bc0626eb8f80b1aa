"""The models that a server holds, and how a request's languages choose among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from fairseq_levt.cli.server.batching import share
from fairseq_levt.errors import LevtError
from fairseq_levt.text.languages import english_name, is_like
from fairseq_levt.translation.proofreading import Proofreader
from fairseq_levt.translation.translator import Translator

T = TypeVar("T")
AUTO = "auto"  # Clients send this to have the language detected.


@dataclass(frozen=True)
class TranslatingModel:
    translator: Translator
    source: str
    target: str


@dataclass(frozen=True)
class ProofreadingModel:
    translator: Translator
    language: str
    check: Proofreader


class Models:
    """Sorts models into translators and proofreaders, and lets requests share them."""

    def __init__(
        self,
        translators: Sequence[Translator],
        language: str | None,
        ignore: list[str] | None,
        threads: int | None = None,
    ) -> None:
        """`language` is that of a proofreader that names none, and `ignore` is for all of them."""
        self._threads = threads
        self.translating: list[TranslatingModel] = []
        self.proofreading: list[ProofreadingModel] = []
        for each in translators:
            source, target = (code.replace("_", "-") for code in each.model.languages)
            if not each.model.source_is_draft:
                self.translating.append(TranslatingModel(share(each, threads), source, target))
                continue
            own = target if english_name(target) else language
            if not (own and english_name(own)):
                raise LevtError(
                    f"A proofreader writes '{target}'; give its language as --language."
                )
            check = self.with_history(each).proofreader(ignore or ())
            self.proofreading.append(ProofreadingModel(each, own, check))
        if language and language not in (model.language for model in self.proofreading):
            raise LevtError("--language is for a proofreader that names no language; drop it.")
        if ignore is not None and not self.proofreading:
            raise LevtError("--ignore needs a model that proofreads; drop it.")
        jobs = [(model.source, model.target) for model in self.translating]
        jobs += [(model.language,) * 2 for model in self.proofreading]
        if len(set(jobs)) < len(jobs):
            raise LevtError("Two models have the same languages; serve them on different ports.")

    def with_history(self, translator: Translator) -> Translator:
        return share(translator.with_history, self._threads)

    def into(self, target: str, source: str = AUTO) -> list[TranslatingModel]:
        """List the models that fit these languages. An exact fit excludes the others."""
        exact = [m for m in self.translating if m.target == target and source in (AUTO, m.source)]
        return exact or [
            model
            for model in self.translating
            if is_like(model.target, target) and (source == AUTO or is_like(model.source, source))
        ]

    def for_translating(self, source: str, target: str) -> TranslatingModel:
        offered = [f"{model.source} to {model.target}" for model in self.translating]
        return _only(self.into(target, source), f"{source} to {target}", "translates", offered)

    def checking(self, language: str) -> list[ProofreadingModel]:
        """List the proofreaders that fit a language. An exact fit excludes the others."""
        exact = [model for model in self.proofreading if model.language == language]
        return exact or [m for m in self.proofreading if is_like(m.language, language)]

    def for_proofreading(self, language: str) -> ProofreadingModel:
        offered = [model.language for model in self.proofreading]
        return _only(self.checking(language), language, "checks", offered)


def _only(found: list[T], asked: str, verb: str, offered: list[str]) -> T:
    if len(found) == 1:
        return found[0]
    problem = "Several models fit" if found else "No model fits"
    choices = ", ".join(offered) or "nothing"
    raise LevtError(f"{problem} {asked[:40]}; this server {verb} {choices}.")
