"""Make synthetic drafts: each model translates the fold that it held out.

A model's translations of its own training text are too good to teach an editor anything.
"""

import argparse
import re
from pathlib import Path

import torch
from tqdm import tqdm

from fairseq_levt.cli.arguments import add_device, positive
from fairseq_levt.cli.outputs import PREPARED_DATA, add_output, staged
from fairseq_levt.errors import LevtError
from fairseq_levt.files import prepared
from fairseq_levt.plugin.checkpoints.loading import load_model
from fairseq_levt.plugin.checkpoints.reading import read_checkpoint
from fairseq_levt.plugin.data.binary import copy_data, write_side
from fairseq_levt.plugin.data.distillation import CheckpointTeacher
from fairseq_levt.plugin.data.folds import Fold
from fairseq_levt.plugin.models.autoregressive import is_autoregressive
from fairseq_levt.text.symbols import EOS
from fairseq_levt.translation.devices import choose_device


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="a folder of prepared data")
    add("checkpoints", type=Path, nargs="+", metavar="CHECKPOINT", help="one for each --hold-out")
    add("--draft-lang", default="mt", metavar="LANG", help="the drafts' suffix (mt)")
    add("--beam", type=positive, help="an autoregressive model's beam (1)")
    add("--max-tokens", type=positive, default=1024, help="source tokens in a batch (1024)")
    add_device(parser)
    add_output(parser, "DIR", "the data folder to write")


def run(args: argparse.Namespace) -> None:
    folds = _folds(args.checkpoints)
    if args.out.resolve() == args.data.resolve():
        raise LevtError("--out is the data folder itself; name another.")
    device, drafts = torch.device(choose_device(args.device)), dict[str, list[list[int]]]()
    with staged(args.out, overwrite=args.overwrite, folder=PREPARED_DATA) as folder:
        copy_data(args.data, folder, without=re.compile("$^"))
        for checkpoint, fold in zip(args.checkpoints, folds, strict=True):
            task, model = load_model(checkpoint, args.data, device)
            languages = (task.cfg.source_lang, task.cfg.target_lang)
            if args.beam and not is_autoregressive(model):
                raise LevtError(f"--beam does not apply to {checkpoint}, an edit model; drop it.")
            search = {"beam": args.beam or 1} if is_autoregressive(model) else {}
            translate = CheckpointTeacher(task, model, max_tokens=args.max_tokens, **search)
            for split in _splits(args, languages):
                task.load_dataset(split)
                data = task.dataset(split)
                # Validation and test sources are divided by the same folds.
                rows = [row for row in range(len(data)) if fold.holds(data[row]["source"])]
                name = f"{split}, fold {fold.number}"
                with tqdm(desc=name, total=len(rows), disable=None) as progress:
                    outputs = translate([data[row]["source"] for row in rows], progress)
                own = drafts.setdefault(split, [[EOS]] * len(data))
                for row, output in zip(rows, outputs, strict=True):
                    own[row] = output if isinstance(output, list) else [EOS]
        for split, rows_drafted in drafts.items():
            prefix = folder / f"{split}.{'-'.join(languages)}.{args.draft_lang}"
            write_side(prefix, len(task.tgt_dict), rows_drafted)
    print(f"Wrote {args.out}; train on it with --draft-lang {args.draft_lang}.")


def _folds(checkpoints: list[Path]) -> list[Fold]:
    folds = []
    for path in checkpoints:
        if not (held_out := getattr(read_checkpoint(path)["cfg"].task, "hold_out", None)):
            raise LevtError(f"{path} saw all of its data; train each model with --hold-out K/N.")
        folds.append(Fold.parse(held_out))
    total = folds[0].total
    if sorted(folds) != [Fold(number, total) for number in range(1, total + 1)]:
        found = ", ".join(f"{fold.number}/{fold.total}" for fold in folds)
        raise LevtError(f"These models held out {found}; give one for each of the {total} folds.")
    return folds


def _splits(args: argparse.Namespace, languages: tuple[str, str]) -> list[str]:
    if not re.fullmatch(r"\w+", args.draft_lang):
        raise LevtError("Name --draft-lang with letters, digits and underscores.")
    indices = args.data.glob(f"*.*-*.{languages[0]}.idx")
    splits = sorted({index.name.rsplit(".", 3)[0] for index in indices})
    if any(prepared.find_index(args.data, split, languages, args.draft_lang) for split in splits):
        raise LevtError(f"{args.data} has '{args.draft_lang}' already; give another --draft-lang.")
    if prepared.read_protection(args.data):
        raise LevtError(f"{args.data} has masks; prepare it without --protect to make drafts.")
    return splits
