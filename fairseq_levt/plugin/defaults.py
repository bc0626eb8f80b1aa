"""The training flags that `--task levt` adds to a command that leaves them out."""

import argparse
from collections.abc import Sequence
from typing import NamedTuple

from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import ARCH_MODEL_REGISTRY, FairseqEncoderDecoderModel

from fairseq_levt.plugin.criteria.levenshtein import LevtLoss, LevtReward
from fairseq_levt.plugin.models.architectures import SIZES
from fairseq_levt.plugin.models.base import FamilyModel

Flags = dict[str, object]  # A value of None stands for a flag that takes none.


class _Defaults(NamedTuple):
    soap_rate: float
    adam_rate: float
    max_tokens: int


_BY_WIDTH = {
    128: _Defaults(0.006, 0.002, 2048),
    256: _Defaults(0.003, 0.001, 2048),
    512: _Defaults(0.0015, 0.0005, 4096),
    1024: _Defaults(0.0008, 0.0003, 4096),
}
_PRETRAINED = "levt_pretrained"
_FINE_TUNING_RATE = 0.4  # of the rate for a new model
_CANDIDATES = 512
_POLICY_SHARE = 0.25


def default_flags(arguments: Sequence[str]) -> list[str]:
    """Return the flags to put before fairseq-train's `arguments`. Those come later, and so win.

    A command that names an optimiser other than SOAP gets only what it cannot train without: a
    criterion, a batch size, and a rate with its schedule.
    """
    given = peek_flags(arguments)
    model = ARCH_MODEL_REGISTRY.get(given.arch, object)
    if given.task != "levt" or not issubclass(model, FamilyModel | FairseqEncoderDecoderModel):
        return []
    flags = _optimizer_flags(given) | _criterion_flags(given, model)
    if not (given.max_tokens or given.batch_size):
        flags["max-tokens"] = _BY_WIDTH[_width(given)].max_tokens
    if _uses_soap(given) and issubclass(model, FamilyModel):
        flags["products"] = "int8"
    return [f"--{name}" if value is None else f"--{name}={value}" for name, value in flags.items()]


def _uses_soap(given: argparse.Namespace) -> bool:
    return given.optimizer == "soap" or not (given.optimizer or given.arch == _PRETRAINED)


def _has_end(given: argparse.Namespace) -> bool:
    return given.max_update not in (None, "0")


def _optimizer_flags(given: argparse.Namespace) -> Flags:
    flags: Flags = {}
    if not given.lr:
        flags["lr"] = _peak_rate(given)
    if given.optimizer not in (None, "soap") and given.lr:
        return flags
    if not given.lr_scheduler:
        endless: Flags = {"lr-scheduler": "inverse_sqrt", "warmup-updates": 400}
        flags |= {"lr-scheduler": "trapezoid"} if _has_end(given) else endless
    if _uses_soap(given):
        flags |= {"optimizer": "soap", "clip-norm": 1}
        if given.fp16:  # SOAP needs each matrix by itself.
            flags["fp16-no-flatten-grads"] = None
    elif not given.optimizer:
        flags |= {"optimizer": "adam", "adam-betas": "(0.9,0.98)", "clip-norm": 1}
    return flags


def _peak_rate(given: argparse.Namespace) -> float:
    if given.arch == _PRETRAINED:
        return 0.0002 if given.random_weights or given.adapter_rank == "0" else 0.002
    defaults = _BY_WIDTH[_width(given)]
    rate = defaults.soap_rate if _uses_soap(given) else defaults.adam_rate
    return rate * _FINE_TUNING_RATE if given.finetune_from_model else rate


def _criterion_flags(given: argparse.Namespace, model: type) -> Flags:
    flags: Flags = {}
    if not given.criterion and issubclass(model, FamilyModel):
        flags["criterion"] = "halting_loss" if given.halting else model.criteria[0]
    elif not given.criterion and _uses_soap(given):
        flags |= {"criterion": "label_smoothed_cross_entropy", "label-smoothing": 0.1}
    has_first_pass = given.first_pass or given.arch.endswith("_shallow")
    criterion = CRITERION_REGISTRY.get(given.criterion or flags.get("criterion"), object)
    imitates = issubclass(criterion, LevtLoss) and not issubclass(criterion, LevtReward)
    if _uses_soap(given) and has_first_pass and imitates:
        flags |= {"candidates": _CANDIDATES, "policy-share": _POLICY_SHARE}
        if not given.finetune_from_model:
            flags["embedding-init"] = "lexical"
        if _has_end(given):
            flags["glancing-updates"] = given.max_update
    return flags


def peek_flags(arguments: Sequence[str]) -> argparse.Namespace:
    """Read the flags that decide which flags to add. fairseq's own parser reports any mistakes."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for names in (
        *("--task", "--arch -a", "--criterion", "--optimizer", "--lr --learning-rate"),
        *("--lr-scheduler", "--max-update", "--max-tokens", "--batch-size --max-sentences"),
        *("--encoder-embed-dim", "--first-pass", "--finetune-from-model", "--adapter-rank"),
    ):
        parser.add_argument(*names.split(), nargs="?")
    for name in ("--fp16", "--halting", "--random-weights"):
        parser.add_argument(name, action="store_true")
    return parser.parse_known_args(arguments)[0]


def _width(given: argparse.Namespace) -> int:
    """Return the key of `_BY_WIDTH` that suits the model's width."""
    size = next((part for part in given.arch.split("_") if part in SIZES), "base")
    explicit = given.encoder_embed_dim or ""
    width = int(explicit) if explicit.isdecimal() else SIZES[size][1]
    return next((known for known in _BY_WIDTH if width <= known), max(_BY_WIDTH))
