"""The models that a server holds, and how a request's languages choose among them."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from fairseq_levt.cli.server.batching import WORKERS, Batcher
from fairseq_levt.errors import LevtError, SentenceError
from fairseq_levt.text.languages import english_name, is_like
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.proofreading import Findings
from fairseq_levt.translation.results import Translation
from fairseq_levt.translation.translator import Translator

T = TypeVar("T")
AUTO = "auto"  # Clients send this to have the language detected.


@dataclass(frozen=True)
class TranslatingModel:
    translator: Translator
    source: str
    target: str
    translate: Batcher[Segment, Translation | SentenceError]


@dataclass(frozen=True)
class ProofreadingModel:
    translator: Translator
    language: str
    check: Batcher[Segment, Findings]


class Models:
    """Sorts models into translators and proofreaders, which share the server's threads."""

    def __init__(
        self, translators: Sequence[Translator], language: str | None, ignore: list[str] | None
    ) -> None:
        """`language` is that of a proofreader that names none, and `ignore` is for all of them."""
        self._threads = threads = ThreadPoolExecutor(WORKERS, "fairseq-levt-server")
        self.translating: list[TranslatingModel] = []
        self.proofreading: list[ProofreadingModel] = []
        for each in translators:
            source, target = (code.replace("_", "-") for code in each.model.languages)
            if not each.model.source_is_draft:
                translate = Batcher(each.translate_segments, threads)
                self.translating.append(TranslatingModel(each, source, target, translate))
                continue
            own = target if english_name(target) else language
            if not (own and english_name(own)):
                raise LevtError(
                    f"A proofreader writes '{target}'; give its language as --language."
                )
            check = Batcher(each.proofreader(ignore or ()), threads)
            self.proofreading.append(ProofreadingModel(each, own, check))
        if language and language not in (model.language for model in self.proofreading):
            raise LevtError("--language is for a proofreader that names no language; drop it.")
        if ignore is not None and not self.proofreading:
            raise LevtError("--ignore needs a model that proofreads; drop it.")
        jobs = [(model.source, model.target) for model in self.translating]
        jobs += [(model.language,) * 2 for model in self.proofreading]
        if len(set(jobs)) < len(jobs):
            raise LevtError("Two models have the same languages; serve them on different ports.")

    async def run_alone(self, work: Callable[[], T]) -> T:
        """Run a request that cannot share a batch."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    def for_translating(self, source: str, target: str) -> TranslatingModel:
        """Find a model. No language is detected, so `auto` works only where there is no choice."""
        exact = [m for m in self.translating if (m.source, m.target) == (source, target)]
        found = exact or [
            model
            for model in self.translating
            if is_like(model.target, target) and (source == AUTO or is_like(model.source, source))
        ]
        offered = [f"{model.source} to {model.target}" for model in self.translating]
        return _only(found, "translates", offered)

    def for_proofreading(self, language: str) -> ProofreadingModel:
        exact = [model for model in self.proofreading if model.language == language]
        found = exact or [
            m for m in self.proofreading if language == AUTO or is_like(m.language, language)
        ]
        return _only(found, "checks", [model.language for model in self.proofreading])


def _only(found: list[T], verb: str, offered: list[str]) -> T:
    if len(found) == 1:
        return found[0]
    problem = "Several models fit" if found else "No model fits"
    choices = ", ".join(offered) or "nothing"
    raise LevtError(f"{problem} the language of this request; this server {verb} {choices}.")
