"""Plain text in, plain text out."""

import dataclasses
import functools
import logging
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_levt.errors import LevtError, SentenceError, check_range
from fairseq_levt.files.glossary import Entries, Glossary
from fairseq_levt.files.memory import Match
from fairseq_levt.translation.estimation import BAD_THRESHOLD, Estimate, Tag
from fairseq_levt.translation.opening import choose_device, locate, open_model
from fairseq_levt.translation.pipeline.resources import Resources
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.text_decoder import TextDecoder, Translation

if TYPE_CHECKING:
    import torch

__all__ = ["Estimate", "Match", "Tag", "Translation", "Translator", "load"]

logger = logging.getLogger(__name__)

_FIRST_PROCESS = os.getpid()


class Translator:
    """Made by `load`. It pickles as that call, so another process opens the same files."""

    def __init__(self, make_decoder: Callable[[], TextDecoder]) -> None:
        _survive_fork()
        self._make_decoder = make_decoder
        self._decoder = make_decoder()
        self._has_warned = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._make_decoder,)

    def translate(
        self,
        sources: Sequence[str],
        drafts: Sequence[str | None] | None = None,
        terms: Sequence[Sequence[str] | None] | None = None,
        *,
        glossary: Entries | None = None,
    ) -> list[Translation]:
        """One result for each source, in order.

        Args:
            sources: sentences, as plain text.
            drafts: for each source, a translation to edit, or None to start from nothing.
            terms: for each source, target phrases that its translation must hold.
            glossary: entries for this call alone. They come before those that `load` was given.
        """
        _check_lists(sources, drafts=drafts, terms=terms)
        _survive_fork()
        nothing = [None] * len(sources)
        segments = map(
            Segment,
            sources,
            nothing if drafts is None else drafts,
            nothing if terms is None else terms,
        )
        decoder, translations = self._decoder, []
        languages, strict = decoder.model.languages, decoder.resources.strict_glossary
        own = Glossary(glossary, languages, strict=strict) if glossary else None
        for result in decoder.translate(list(segments), own):
            if isinstance(result, SentenceError):
                raise result
            translations.append(result)
        warnings = [own and own.idle_warning(), *decoder.idle_warnings()]
        for warning in () if self._has_warned else filter(None, warnings):
            self._has_warned = True
            logger.warning(warning)
        return translations

    def estimate(
        self,
        sources: Sequence[str],
        drafts: Sequence[str] | None = None,
        *,
        bad_threshold: float = BAD_THRESHOLD,
    ) -> list[Estimate]:
        """For each draft, an OK or BAD tag for each word, and for each gap.

        Args:
            sources: sentences, as plain text.
            drafts: their translations. A model that edits its source needs none.
            bad_threshold: a tag is BAD past this probability.
        """
        _check_lists(sources, drafts=drafts)
        check_range("bad_threshold", bad_threshold, 0, 1)
        _survive_fork()
        decoder, estimates = self._decoder, []
        if drafts is None and not decoder.model.source_is_draft:
            raise LevtError("This model judges translations; give one for each source, as drafts.")
        planner = dataclasses.replace(decoder.planner, memory=None)  # It would fill an empty draft.
        for row, source in enumerate(sources):
            try:
                prepared = planner(Segment(source, None if drafts is None else drafts[row]))
                edit_probabilities = decoder.edit_probabilities(prepared)
            except SentenceError as error:
                raise SentenceError(row, error.reason) from None
            if edit_probabilities.gaps is None:
                raise LevtError(f"{decoder.options.family} cannot tag a draft; use a levt_* model.")
            estimates.append(decoder.estimate(prepared, edit_probabilities, bad_threshold))
        return estimates


def _check_lists(sources: Sequence[str], **others: Sequence[Any] | None) -> None:
    for name, given in {"sources": sources, **others}.items():
        if isinstance(given, str):
            raise LevtError(f"{name} is one string; give a list with an entry for each sentence.")
        if given is not None and len(given) != len(sources):
            raise LevtError(
                f"There are {len(sources)} sources but {len(given)} {name}; give one each."
            )


def load(
    checkpoint: str | os.PathLike[str],
    data_dir: str | os.PathLike[str] | None = None,
    *,
    device: "str | torch.device | None" = None,
    threads: int | None = None,
    max_iterations: int | None = None,
    max_length: int | None = None,
    beam: int | None = None,
    edit_threshold: float | None = None,
    eos_penalty: float | None = None,
    blank_penalty: float | None = None,
    skip_threshold: float | None = None,
    ngram_model: str | os.PathLike[str] | None = None,
    check_meaning: bool | None = None,
    glossary: str | os.PathLike[str] | Entries | None = None,
    strict_glossary: bool = False,
    memory: str | os.PathLike[str] | None = None,
    match_threshold: float | None = None,
    protect: str | Sequence[str] | None = None,
    protect_pattern: str | None = None,
    soft_terms: bool = False,
    unordered_terms: bool = False,
    split_sentences: bool = False,
    int8: bool = False,
) -> Translator:
    """Open a model for translating and editing.

    `checkpoint` is an exported folder, a model that comes with the package ("en-fr"), a Hugging
    Face repository ("owner/name"), or a checkpoint file, which needs its `data_dir`.
    A keyword that is left out keeps the model's default. docs/python.md explains them.
    """
    settings = {
        "max_iterations": max_iterations,
        "max_length_b": max_length,
        "candidates": beam,
        "edit_threshold": edit_threshold,
        "eos_penalty": eos_penalty,
        "blank_penalty": blank_penalty,
        "skip_threshold": skip_threshold,
        "ngram_model": Path(ngram_model).absolute() if ngram_model else None,
        "check_meaning": check_meaning,
        "soft_terms": soft_terms,
        "unordered_terms": unordered_terms,
        "int8": int8,
    }
    given = {name: value for name, value in settings.items() if value is not None}
    data = _absolute(data_dir)
    resources = Resources(
        glossary=dict(glossary) if isinstance(glossary, Mapping) else _absolute(glossary),
        strict_glossary=strict_glossary,
        memory=_absolute(memory),
        match_threshold=match_threshold,
        protect=protect,
        protect_pattern=protect_pattern,
    )
    return Translator(
        functools.partial(
            _open,
            locate(checkpoint).absolute(),
            data,
            resources,
            device,
            given,
            split_sentences,
            threads,
        )
    )


def _absolute(path: str | os.PathLike[str] | None) -> Path | None:
    """Another process may have another working folder."""
    return Path(path).absolute() if path else None


def _open(
    path: Path,
    data: Path | None,
    resources: Resources,
    device: "str | torch.device | None",
    settings: dict[str, Any],
    split_sentences: bool,
    threads: int | None,
) -> TextDecoder:
    if path.is_dir() and data:
        raise LevtError(f"{path} is a folder; an exported model needs no data_dir, so drop it.")
    model = open_model(path, data, choose_device(device))
    return TextDecoder(
        model, settings, resources, splits_sentences=split_sentences, threads=threads
    )


def _survive_fork() -> None:
    """A forked child has none of its parent's OpenMP threads, and would wait for them forever."""
    torch = sys.modules.get("torch")
    if torch and os.getpid() != _FIRST_PROCESS and torch.get_num_threads() > 1:
        torch.set_num_threads(1)
