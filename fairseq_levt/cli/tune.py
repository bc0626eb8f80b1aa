"""Find the decoding settings that do best on the validation set.

With drafts, that is the --edit-threshold. Without, it is whatever sets the model's length.
"""

import argparse
from pathlib import Path

import torch

from fairseq_levt.cli import arguments
from fairseq_levt.cli.outputs import save_checkpoint, staged
from fairseq_levt.decoding.options import Grid, Settings, flag_of
from fairseq_levt.decoding.start import Request
from fairseq_levt.errors import LevtError, SentenceError
from fairseq_levt.formats import prepared
from fairseq_levt.formats.exported import store_decoding
from fairseq_levt.loaded_model import LoadedModel
from fairseq_levt.opening import choose_device, open_model
from fairseq_levt.registration import import_plugin
from fairseq_levt.text.lines import count_parallel, read_lines
from fairseq_levt.text_decoder import Input, TextDecoder
from fairseq_levt.tuning import EDITING_GRID, Trial, Validation


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    text = parser.add_mutually_exclusive_group().add_argument
    text("--valid", metavar="PREFIX", help="text files to tune on, less the language suffix")
    text("--valid-subset", default="valid", help="or the data folder's split (valid)")
    add = parser.add_argument
    add("--draft-lang", metavar="LANG", help="the drafts' suffix")
    add("--metric", choices=["ter", "bleu"], help="what to optimise (ter with drafts, else bleu)")
    add("--save", action="store_true", help="make the best settings the model's defaults")
    arguments.add_settings(parser)


def run(args: argparse.Namespace) -> None:
    path, data = arguments.model_and_data(args)
    model = open_model(path, data, choose_device(args.device))
    draft_lang = args.draft_lang or (model.languages[0] if model.source_is_draft else None)
    suffixes = [*model.languages, *filter(None, [draft_lang])]
    if args.valid:
        validation = Validation(model, *_read_text(model, args.valid, suffixes))
    elif data:
        validation = Validation(model, *_read_split(model, data, args.valid_subset, suffixes))
    else:
        raise LevtError("Give the text to tune on, with --valid PREFIX or --data DIR.")
    best = arguments.given_settings(args)
    grid = _grid(model, best, has_drafts=bool(draft_lang))
    by_bleu = (args.metric or ("ter" if draft_lang else "bleu")) == "bleu"
    for name, values in grid.items():  # One after the other, each with the best of the earlier.
        print(_heading(name, has_drafts=bool(draft_lang)))
        costs = {}
        for value in values:
            trial = validation.run(best | {name: value})
            costs[value] = -trial.bleu if by_bleu else validation.error_rate(trial)
            print(f"{value:9.2f}", _row(validation, trial, has_drafts=bool(draft_lang)), flush=True)
        best[name] = min(costs, key=costs.__getitem__)
    print("Best:", *(f"{flag_of(name)} {best[name]}" for name in grid))
    if args.save:
        tuned = {name: best[name] for name in grid}
        if path.is_dir():
            store_decoding(path, tuned | {k: v for k, v in best.items() if isinstance(v, Path)})
        else:
            _store_in_checkpoint(path, {**model.decoding, **tuned})
        print(f"Stored in {path}.")


def _store_in_checkpoint(path: Path, settings: Settings) -> None:
    state = torch.load(path, map_location="cpu")
    state["task_state"] = (state.get("task_state") or {}) | {"decoding": settings}
    with staged(path, overwrite=True) as file:
        save_checkpoint(state, file)


def _grid(model: LoadedModel, fixed: Settings, *, has_drafts: bool) -> Grid:
    options = model.options(fixed)
    grid = EDITING_GRID if has_drafts else options.grid(getattr(model.network, "config", None))
    grid = {name: values for name, values in grid.items() if name not in fixed}
    if not grid:
        raise LevtError(f"No setting of {options.family} is left to tune.")
    return grid


def _heading(name: str, *, has_drafts: bool) -> str:
    if has_drafts:
        return "threshold     TER    BLEU  better   worse"
    return f"{flag_of(name)}\n    value    BLEU  length  passes"


def _row(validation: Validation, trial: Trial, *, has_drafts: bool) -> str:
    if not has_drafts:
        return f"{trial.bleu:7.2f} {trial.length_ratio:7.3f} {trial.passes:7.2f}"
    changes = list(validation.changes(trial))
    better, worse = sum(change < 0 for change in changes), sum(change > 0 for change in changes)
    return f"{validation.error_rate(trial):7.2f} {trial.bleu:7.2f} {better:7d} {worse:7d}"


def _read_text(
    model: LoadedModel, prefix: str, suffixes: list[str]
) -> tuple[list[Input], list[str]]:
    paths = [Path(f"{prefix}.{suffix}") for suffix in suffixes]
    if not count_parallel(paths):
        raise LevtError(f"{paths[0]} is empty; give some sentences to tune on.")
    sources, references, *drafts = (list(read_lines(path)) for path in paths)
    encode = TextDecoder(model, {}).encode
    try:
        inputs = [
            encode(row, source, drafts[0][row] if drafts else None, None)
            for row, source in enumerate(sources)
        ]
    except SentenceError as error:
        raise error.at_line(error.row + 1) from None
    return inputs, references


def _read_split(
    model: LoadedModel, data: Path, split: str, suffixes: list[str]
) -> tuple[list[Input], list[str]]:
    for language, vocabulary in zip(model.languages, (model.source, model.target), strict=True):
        if prepared.read_symbols(data / f"dict.{language}.txt") != vocabulary.symbols:
            raise LevtError(f"{data} has another dictionary than the model; give its own data.")
    sides = []
    for suffix, role in zip(suffixes, ("sources", "references", "drafts"), strict=False):
        if not (index := prepared.find_index(data, split, model.languages, suffix)):
            raise LevtError(f"The {split} split of {data} has no {role} ({suffix}) to tune on.")
        sides.append(_read_side(index))
    sources, references, *drafts = sides
    if len(set(map(len, sides))) > 1:
        raise LevtError(f"The sides of the {split} split differ in length; prepare it again.")
    for line, source in enumerate(sources, 1):
        if len(source) > model.max_source:
            raise LevtError(
                f"Line {line} of {split} has {len(source)} tokens; the limit is {model.max_source}."
            )
    inputs = [(s, Request(drafts[0][row] if drafts else ())) for row, s in enumerate(sources)]
    return inputs, [model.target.text(reference) for reference in references]


def _read_side(index: Path) -> list[list[int]]:
    if prepared.is_memory_mapped(index):
        return prepared.read_sentences(index)
    import_plugin(f"{index}, in one of fairseq's older formats,")
    from fairseq_levt.plugin.data.binary import read_older_format

    return read_older_format(index)
