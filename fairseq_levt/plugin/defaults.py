"""The training flags that `--task levt` adds to a command that leaves them out.

They follow from the architecture, the hardware and the size of the data. The choice of an optimiser
changes only the learning rate.
"""

import argparse
import collections
import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import ARCH_MODEL_REGISTRY, FairseqEncoderDecoderModel

from fairseq_levt.files import prepared
from fairseq_levt.ops.threads import usable_cores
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
# For a large corpus on a GPU. These batches are for 16 GB, and grow with the GPU's memory.
_LARGE_BY_WIDTH = {
    128: _Defaults(0.006, 0.002, 16384),
    256: _Defaults(0.004, 0.0013, 16384),
    384: _Defaults(0.0028, 0.0009, 16384),
    512: _Defaults(0.002, 0.0007, 8192),
    1024: _Defaults(0.001, 0.0004, 4096),
}
_LARGE_CORPUS = 5_000_000  # tokens; with fewer, an epoch would have too few large batches
_LARGE_WARMUP = 250
_MAX_WORKERS = 12
_PRETRAINED = "levt_pretrained"
_SCORER = "scorer_loss"
_FINE_TUNING_RATE = 0.4  # of the rate for a new model
_SOFTMAX_SAMPLES = 512
_POLICY_SHARE = 0.25


def default_flags(arguments: Sequence[str]) -> list[str]:
    """Return the flags to put before fairseq-train's `arguments`. Those come later, and so win."""
    given = peek_flags(arguments)
    model = ARCH_MODEL_REGISTRY.get(given.arch, object)
    if given.task != "levt" or not issubclass(model, FamilyModel | FairseqEncoderDecoderModel):
        return []
    on_gpu, is_pretrained = torch.cuda.is_available() and not given.cpu, given.arch == _PRETRAINED
    is_large = on_gpu and not is_pretrained and _training_tokens(arguments) >= _LARGE_CORPUS
    defaults = _for_width(given, _LARGE_BY_WIDTH if is_large else _BY_WIDTH)
    flags = _optimizer_flags(given, defaults) | _schedule_flags(given, is_large)
    flags |= _criterion_flags(given, model, on_gpu)
    if not (given.max_tokens or given.batch_size):
        flags["max-tokens"] = defaults.max_tokens * (_memory_factor() if is_large else 1)
    if is_large:  # Each GPU's process keeps two cores for itself.
        spare_cores = usable_cores() // torch.cuda.device_count() - 2
        flags["num-workers"] = min(max(spare_cores, 1), _MAX_WORKERS)
    if issubclass(model, FamilyModel) and not (on_gpu or is_pretrained):
        flags["products"] = "int8"
    return [f"--{name}" if value is None else f"--{name}={value}" for name, value in flags.items()]


def _training_tokens(arguments: Sequence[str]) -> int:
    """Count the tokens of the longest side of the training data. It may be in several folders."""
    sides: dict[str, int] = collections.defaultdict(int)
    # Before the real parser has run, the data is known only by what its folders hold.
    for folder in (part for argument in arguments for part in argument.split(os.pathsep)):
        for index in glob.glob(os.path.join(glob.escape(folder), "train*.idx")):
            if prepared.is_memory_mapped(path := Path(index)):
                sides[path.suffixes[-2]] += int(prepared.line_lengths(path).sum())
    return max(sides.values(), default=0)


def _memory_factor() -> int:
    gigabytes = torch.cuda.get_device_properties(0).total_memory / 2**30
    return 4 if gigabytes > 72 else 2 if gigabytes > 36 else 1


def _end(given: argparse.Namespace) -> int:
    """Return --max-update, or 0 if the run has no last update."""
    return int(given.max_update) if (given.max_update or "").isdecimal() else 0


def _optimizer_flags(given: argparse.Namespace, defaults: _Defaults) -> Flags:
    is_pretrained = given.arch == _PRETRAINED
    optimizer = given.optimizer or ("adam" if is_pretrained else "soap")
    flags: Flags = {"optimizer": optimizer, "clip-norm": 1}
    if optimizer == "soap" and given.fp16:  # SOAP needs each matrix by itself.
        flags["fp16-no-flatten-grads"] = None
    if is_pretrained:
        trains_all = given.random_weights or given.adapter_rank == "0"
        betas = {"adam-betas": "(0.9,0.98)"} if optimizer == "adam" else {}
        return flags | betas | {"lr": 0.0002 if trains_all else 0.002}
    rate = defaults.soap_rate if optimizer == "soap" else defaults.adam_rate
    is_gentle = given.finetune_from_model and given.criterion != _SCORER
    return flags | {"lr": rate * _FINE_TUNING_RATE if is_gentle else rate}


def _schedule_flags(given: argparse.Namespace, is_large: bool) -> Flags:
    if given.lr_scheduler:
        return {}
    if not _end(given):
        return {"lr-scheduler": "inverse_sqrt", "warmup-updates": 400}
    warmup = {"warmup-updates": min(_end(given) // 10, _LARGE_WARMUP)} if is_large else {}
    return {"lr-scheduler": "trapezoid", **warmup}


def _criterion_flags(given: argparse.Namespace, model: type, on_gpu: bool) -> Flags:
    flags: Flags = {}
    if not given.criterion and issubclass(model, FamilyModel):
        flags["criterion"] = "halting_loss" if given.halting else model.criteria[0]
    elif not given.criterion:
        flags |= {"criterion": "label_smoothed_cross_entropy", "label-smoothing": 0.1}
    if given.criterion == _SCORER and not on_gpu:
        flags["candidates"] = 4 * _SOFTMAX_SAMPLES  # It must learn which rivals are wrong.
    has_first_pass = given.first_pass or given.arch.endswith("_shallow")
    criterion = CRITERION_REGISTRY.get(given.criterion or flags.get("criterion"), object)
    imitates = issubclass(criterion, LevtLoss) and not issubclass(criterion, LevtReward)
    if has_first_pass and imitates:
        flags["policy-share"] = _POLICY_SHARE
        if not on_gpu:  # There a sampled softmax only costs time.
            flags["candidates"] = _SOFTMAX_SAMPLES
        if not (given.finetune_from_model or given.apply_bert_init):
            flags["embedding-init"] = "lexical"
        if _end(given):
            flags["glancing-updates"] = _end(given)
    return flags


def peek_flags(arguments: Sequence[str]) -> argparse.Namespace:
    """Read the flags that decide which flags to add. fairseq's own parser reports any mistakes."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for names in (
        *(
            "--task",
            "--arch -a",
            "--criterion",
            "--optimizer",
        ),
        *("--lr-scheduler", "--max-update", "--max-tokens", "--batch-size --max-sentences"),
        *("--encoder-embed-dim", "--first-pass", "--finetune-from-model", "--adapter-rank"),
    ):
        parser.add_argument(*names.split(), nargs="?")
    for name in ("--cpu", "--fp16", "--halting", "--random-weights", "--apply-bert-init"):
        parser.add_argument(name, action="store_true")
    return parser.parse_known_args(arguments)[0]


def _for_width(given: argparse.Namespace, table: dict[int, _Defaults]) -> _Defaults:
    """Return the row of `table` that suits the model's width."""
    size = next((part for part in given.arch.split("_") if part in SIZES), "base")
    explicit = given.encoder_embed_dim or ""
    width = int(explicit) if explicit.isdecimal() else SIZES[size][1]
    return table[next((known for known in table if width <= known), max(table))]
