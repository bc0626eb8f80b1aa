"""`load` opens a model by its name, and returns a `Translator` for it."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_levt.errors import LevtError
from fairseq_levt.files.glossary import Entries
from fairseq_levt.translation.opening import choose_device, locate, open_model
from fairseq_levt.translation.pipeline.resources import Resources
from fairseq_levt.translation.translator import Translator, survive_fork

if TYPE_CHECKING:
    import torch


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
    path = locate(checkpoint).absolute()
    return _open(path, data, resources, device, given, split_sentences, threads)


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
) -> Translator:
    if path.is_dir() and data:
        raise LevtError(f"{path} is a folder; an exported model needs no data_dir, so drop it.")
    survive_fork()
    model = open_model(path, data, choose_device(device))
    translator = Translator(
        model, settings, resources, splits_sentences=split_sentences, threads=threads
    )
    translator.reopen = functools.partial(
        _open, path, data, resources, device, settings, split_sentences, threads
    )
    return translator
