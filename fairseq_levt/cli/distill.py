"""Replace the training targets with an autoregressive teacher's translations.

Given a text file instead of a data folder, it writes the translations as text, for `prepare`.
"""

import argparse
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from fairseq_levt.cli.arguments import add_device, positive
from fairseq_levt.cli.outputs import PREPARED_DATA, add_output, check_free, open_output, staged
from fairseq_levt.cli.parts import in_parts, run_digest
from fairseq_levt.errors import LevtError, MissingFile, as_flag
from fairseq_levt.files import prepared
from fairseq_levt.plugin.checkpoints.loading import load_model, open_data
from fairseq_levt.plugin.data import fertility_labels
from fairseq_levt.plugin.data.binary import SplitWriter, copy_data
from fairseq_levt.plugin.data.distillation import (
    CheckpointTeacher,
    Output,
    RetokenizingTeacher,
    Teacher,
    without_flawed_outputs,
)
from fairseq_levt.plugin.data.preparation import Preparation
from fairseq_levt.plugin.models.autoregressive import is_autoregressive
from fairseq_levt.plugin.task import LevtTask
from fairseq_levt.text.lines import read_lines
from fairseq_levt.text.symbols import EOS
from fairseq_levt.translation.devices import choose_device
from fairseq_levt.translation.dropped import Dropped, describe
from fairseq_levt.translation.huggingface_teachers import TeacherSettings, TextTeacher

_TRAINING_FILE = re.compile(r"train\d*\.")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="a folder of prepared data, or a file of sources")
    parser.add_argument(
        "--teacher",
        required=True,
        metavar="MODEL",
        help="an autoregressive checkpoint with the data's dictionaries, a Hugging Face "
        "translation model's name or folder, or a CTranslate2 folder",
    )
    add = parser.add_argument_group("teachers with their own vocabulary").add_argument
    add("--prompt", metavar="TEXT", help="what to put before each source, as T5 needs")
    add("--teacher-tokenizer", metavar="NAME", help="the tokeniser, if the folder lacks it")
    add("--teacher-languages", nargs=2, metavar="CODE", help="its codes for the data's languages")
    parser.add_argument(
        "--sources", type=Path, metavar="FILE", help="also translate these, which have no targets"
    )
    add_device(parser)
    add_output(parser, "PATH", "the data folder, or the text file, to write")
    parser.add_argument("--beam", type=positive, default=5, help="the teacher's beam (5)")
    parser.add_argument(
        "--lenpen", type=float, default=1.0, help="the teacher's length penalty (1)"
    )
    parser.add_argument(
        "--max-len-b", type=positive, default=200, help="drop outputs that reach this length (200)"
    )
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
        "--num-shards", type=positive, default=1, help="how many workers share the work"
    )
    parser.add_argument("--shard-id", type=int, default=0, help="this worker's number, from 0")


def run(args: argparse.Namespace) -> None:
    if not 0 <= args.shard_id < args.num_shards:
        raise LevtError(f"--shard-id is {args.shard_id}; give one from 0 to {args.num_shards - 1}.")
    if args.out.resolve() == args.data.resolve():
        raise LevtError(
            "--out is the data folder itself, whose real targets would be lost; name another."
        )
    is_text = args.data.is_file()
    check_free(args.out, overwrite=args.overwrite, folder=None if is_text else PREPARED_DATA)
    (_distill_text if is_text else _distill_folder)(args)


def _is_checkpoint(teacher: str) -> bool:
    return Path(teacher).is_file() or (teacher.endswith(".pt") and not Path(teacher).is_dir())


def _refuse(args: argparse.Namespace, names: tuple[str, ...], why: str) -> None:
    for name in names:
        if getattr(args, name) not in (None, False):
            raise LevtError(f"{as_flag(name)} {why}; drop it.")


def _text_teacher(args: argparse.Namespace, languages: tuple[str, str] | None) -> TextTeacher:
    if args.teacher.startswith(("/", ".")) and not Path(args.teacher).exists():
        raise MissingFile(f"There is no checkpoint or folder {args.teacher}; check the path.")
    settings = TeacherSettings(
        name=args.teacher,
        tokenizer=args.teacher_tokenizer,
        prompt=args.prompt,
        languages=languages,
        codes=args.teacher_languages,
        beam=args.beam,
        length_penalty=args.lenpen,
        max_length=args.max_len_b,
    )
    return TextTeacher(settings, choose_device(args.device), args.max_tokens)


def _digest(args: argparse.Namespace, *inputs: Path) -> str:
    teacher = Path(args.teacher)
    own = sorted(teacher.iterdir()) if teacher.is_dir() else [teacher]
    names = ("beam", "lenpen", "max_len_b", "prompt", "teacher_tokenizer", "teacher_languages")
    settings = [teacher.exists() or args.teacher, *(getattr(args, name) for name in names)]
    settings.append(list(Dropped))  # The stored parts contain these numbers.
    return run_digest([path for path in (*own, *inputs) if path.is_file()], settings)


def _distill_text(args: argparse.Namespace) -> None:
    _refuse(args, ("sources", "draft_lang", "keep_real"), "needs a data folder")
    if _is_checkpoint(args.teacher):
        raise LevtError(
            f"A checkpoint needs its data folder; give that, and --sources {args.data}."
        )
    sources, teacher = list(read_lines(args.data)), _text_teacher(args, None)

    def write(stored: Iterator[str | int]) -> None:
        outputs = list(stored)
        texts = [output if isinstance(output, str) else "" for output in outputs]
        with open_output(str(args.out), overwrite=args.overwrite) as file:
            file.writelines(f"{text}\n".encode() for text in texts)
        dropped = [output for output in outputs if isinstance(output, int)]
        note = f" {len(dropped)} are left blank: {describe(dropped)}." if dropped else ""
        print(f"Wrote {args.out}, with {len(texts)} lines.{note}")

    def translate(rows: range, progress: Any) -> list[str | Dropped]:
        return teacher(sources[rows.start : rows.stop], progress)

    in_parts(args, _digest(args, args.data), len(sources), translate, write)


def _distill_folder(args: argparse.Namespace) -> None:
    task, teacher = _open_teacher(args)
    task.load_dataset("train", combine=True)
    data, further = task.dataset("train"), _further_sources(args, task)
    if data.fertilities is not None:
        fertility_labels.load_aligner(f"{args.data} has fertilities, so making them again")

    def translate(rows: range, progress: Any) -> list[Output]:
        sources = [data[r]["source"] if r < len(data) else further[r - len(data)] for r in rows]
        return teacher(sources, progress)

    inputs = sorted(path for path in args.data.iterdir() if _TRAINING_FILE.match(path.name))
    digest = _digest(args, *inputs, *filter(None, [args.sources]))
    assemble = functools.partial(_assemble, args, task, further)
    in_parts(args, digest, len(data) + len(further), translate, assemble)


def _open_teacher(args: argparse.Namespace) -> tuple[LevtTask, Teacher]:
    if not _is_checkpoint(args.teacher):
        task = open_data(args.data, args.draft_lang)
        if task.protection or not task.prepared_tokenizer:
            raise LevtError(
                f"{args.teacher} reads plain text, which {args.data} cannot give back; "
                "distill the file of sources instead, and then prepare the result."
            )
        languages = (task.cfg.source_lang, task.cfg.target_lang)
        return task, RetokenizingTeacher(task, _text_teacher(args, languages))
    _refuse(args, ("prompt", "teacher_tokenizer", "teacher_languages"), "is not for a checkpoint")
    device = torch.device(choose_device(args.device))
    task, model = load_model(Path(args.teacher), args.data, device, args.draft_lang)
    if not is_autoregressive(model):
        raise LevtError(f"{args.teacher} is an edit model; give an autoregressive teacher.")
    search = {"beam": args.beam, "lenpen": args.lenpen, "max_len_b": args.max_len_b}
    teacher = CheckpointTeacher(task, model, max_tokens=args.max_tokens, **search)
    return task, without_flawed_outputs(teacher, args.max_len_b)


def _further_sources(args: argparse.Namespace, task: LevtTask) -> list[torch.Tensor]:
    if not args.sources:
        return []
    if not (tokenizer := task.prepared_tokenizer):
        raise LevtError("--sources needs the tokeniser that `fairseq-levt prepare` writes.")
    preparation = Preparation(
        [task.cfg.source_lang, task.cfg.target_lang], task.protection, task.source_is_draft
    )
    lines = (preparation.masked([line])[0] for line in read_lines(args.sources) if line)
    return [task.src_dict.encode(tokenizer.encode(line)) for line in lines]


def _assemble(
    args: argparse.Namespace,
    task: LevtTask,
    further: list[torch.Tensor],
    outputs: Iterator[list[int] | int],
) -> None:
    cfg, data = task.cfg, task.dataset("train")
    sides = {"source": (cfg.source_lang, task.src_dict), "target": (cfg.target_lang, task.tgt_dict)}
    if args.draft_lang not in (None, cfg.source_lang):
        sides["draft"] = (args.draft_lang, task.tgt_dict)
    for name in prepared.MATCH_SIDES:
        if name in data.others:
            sides[name] = (name, task.tgt_dict)
    dropped = []
    with staged(args.out, overwrite=args.overwrite, folder=PREPARED_DATA) as folder:
        copy_data(args.data, folder, without=_TRAINING_FILE)
        prefix = f"train.{cfg.source_lang}-{cfg.target_lang}"
        writers = {
            side: SplitWriter(folder / f"{prefix}.{language}", len(dictionary))
            for side, (language, dictionary) in sides.items()
        }

        def add(item: dict[str, torch.Tensor], target: list[int] | None) -> None:
            item = item | ({} if target is None else {"target": torch.tensor(target)})
            for side, writer in writers.items():
                writer.add(item.get(side, torch.tensor([EOS])))

        for row, output in enumerate(outputs):
            item = data[row] if row < len(data) else {"source": further[row - len(data)]}
            if isinstance(output, list):
                add(item, output)
            else:
                dropped.append(output)
                if row < len(data):
                    add(item, None)
        for row in range(len(data) if args.keep_real else 0):
            add(data[row], None)
        for writer in writers.values():
            writer.close()
        if data.fertilities is not None:
            fertility_labels.align(folder, ["train"], cfg.source_lang, cfg.target_lang)
    distilled = len(data) + len(further) - len(dropped)
    note = f" {len(dropped)} keep their real targets, if any: {describe(dropped)}." * bool(dropped)
    print(f"Wrote {args.out}, with {distilled} distilled pairs.{note}")
