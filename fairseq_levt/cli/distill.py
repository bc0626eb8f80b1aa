"""Replace the training targets with an autoregressive teacher's translations."""

import argparse
import fcntl
import hashlib
import os
import re
import shutil
from pathlib import Path

import torch
from tqdm import tqdm

from fairseq_levt.cli.arguments import add_device, positive
from fairseq_levt.cli.outputs import PREPARED_DATA, add_output, check_free, save_checkpoint, staged
from fairseq_levt.errors import LevtError
from fairseq_levt.formats import prepared
from fairseq_levt.opening import choose_device
from fairseq_levt.plugin.checkpoints.loading import load_model
from fairseq_levt.plugin.data import fertility_labels
from fairseq_levt.plugin.data.binary import SplitWriter, copy_data
from fairseq_levt.plugin.data.distillation import Teacher
from fairseq_levt.plugin.models.autoregressive import is_autoregressive

_TRAINING_FILE = re.compile(r"train\d*\.")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="a folder of prepared data")
    parser.add_argument(
        "--teacher",
        type=Path,
        required=True,
        metavar="CHECKPOINT",
        help="an autoregressive model trained with the data's dictionaries",
    )
    add_device(parser)
    add_output(parser, "DIR", "the data folder to write")
    parser.add_argument("--beam", type=positive, default=5, help="the teacher's beam (5)")
    parser.add_argument(
        "--lenpen", type=float, default=1.0, help="the teacher's length penalty (1)"
    )
    parser.add_argument("--max-len-b", type=positive, default=200, help="the longest output (200)")
    parser.add_argument(
        "--max-tokens", type=positive, default=1024, help="source tokens in a batch (1024)"
    )
    parser.add_argument(
        "--draft-lang", metavar="LANG", help="also carry over these training drafts"
    )
    parser.add_argument(
        "--keep-real",
        action="store_true",
        help="train on both: add the real pairs after the distilled",
    )
    parser.add_argument(
        "--num-shards", type=positive, default=1, help="how many workers share the job"
    )
    parser.add_argument("--shard-id", type=int, default=0, help="this worker's number, from 0")


def run(args: argparse.Namespace) -> None:
    if not 0 <= args.shard_id < args.num_shards:
        raise LevtError(f"--shard-id is {args.shard_id}; give one from 0 to {args.num_shards - 1}.")
    check_free(args.out, overwrite=args.overwrite, folder=PREPARED_DATA)
    if args.out.resolve() == args.data.resolve():
        raise LevtError(
            "--out is the data folder itself, whose real targets would be lost; name another."
        )
    task, model = load_model(
        args.teacher, args.data, torch.device(choose_device(args.device)), args.draft_lang
    )
    if not is_autoregressive(model):
        raise LevtError(f"{args.teacher} is an edit model; give an autoregressive teacher.")
    search = {"beam": args.beam, "lenpen": args.lenpen, "max_len_b": args.max_len_b}
    teacher = Teacher(task, model, max_tokens=args.max_tokens, **search)
    if teacher.data.fertilities is not None:
        fertility_labels.load_aligner(f"{args.data} has fertilities, so making them again")

    # Named after the job, so that parts from another teacher, data or search are never mixed in.
    inputs = [args.teacher, *sorted(p for p in args.data.iterdir() if _TRAINING_FILE.match(p.name))]
    out = args.out.resolve()
    work = out.with_name(f"{out.name}.parts-{_digest(inputs, repr(search))}")
    work.mkdir(parents=True, exist_ok=True)
    folder = os.open(work, os.O_RDONLY)
    try:
        _translate_share(teacher, work, range(args.shard_id, teacher.parts, args.num_shards))
        fcntl.flock(folder, fcntl.LOCK_EX)
        missing = sum(not _part(work, part).exists() for part in range(teacher.parts))
        if not work.exists():
            print(f"Another worker wrote {args.out}.")
        elif missing:
            print(
                "This share is done. "
                f"The worker that finishes the other {missing} parts writes {args.out}."
            )
        else:
            _assemble(teacher, work, args)
            shutil.rmtree(work)
    finally:
        os.close(folder)


def _digest(paths: list[Path], settings: str) -> str:
    digest = hashlib.sha256(settings.encode())
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()[:12]


def _part(work: Path, part: int) -> Path:
    return work / f"{part}.pt"


def _translate_share(teacher: Teacher, work: Path, share: range) -> None:
    left = [part for part in share if not _part(work, part).exists()]
    total, to_do = (sum(len(teacher.rows(part)) for part in parts) for parts in (share, left))
    with tqdm(desc="distill", total=total, initial=total - to_do, unit=" lines") as progress:
        for part in left:
            outputs = teacher.translate(part, progress)
            with staged(_part(work, part), overwrite=True) as file:
                save_checkpoint(
                    [None if tokens is None else tokens.tolist() for tokens in outputs], file
                )


def _assemble(teacher: Teacher, work: Path, args: argparse.Namespace) -> None:
    cfg, task = teacher.task.cfg, teacher.task
    sides = {"source": (cfg.source_lang, task.src_dict), "target": (cfg.target_lang, task.tgt_dict)}
    if args.draft_lang not in (None, cfg.source_lang):
        sides["draft"] = (args.draft_lang, task.tgt_dict)
    for name in prepared.MATCH_SIDES:
        if name in teacher.data.others:
            sides[name] = (name, task.tgt_dict)
    too_long = 0
    with staged(args.out, overwrite=args.overwrite, folder=PREPARED_DATA) as folder:
        copy_data(args.data, folder, without=_TRAINING_FILE)
        prefix = f"train.{cfg.source_lang}-{cfg.target_lang}"
        writers = {
            side: SplitWriter(folder / f"{prefix}.{language}", len(dictionary))
            for side, (language, dictionary) in sides.items()
        }

        def add(row: int, target: list[int] | None) -> None:
            item = teacher.data[row] | ({} if target is None else {"target": torch.tensor(target)})
            for side, writer in writers.items():
                writer.add(item[side])

        for part in range(teacher.parts):
            for row, target in zip(teacher.rows(part), torch.load(_part(work, part)), strict=True):
                too_long += target is None
                add(row, target)
        for row in range(len(teacher.data) if args.keep_real else 0):
            add(row, None)
        for writer in writers.values():
            writer.close()
        if teacher.data.fertilities is not None:
            fertility_labels.align(folder, ["train"], cfg.source_lang, cfg.target_lang)
    note = f" {too_long} were too long for the teacher and keep their real targets." * bool(
        too_long
    )
    print(f"Wrote {args.out}, with {len(teacher.data)} distilled pairs.{note}")
