"""Find the decoding settings that do best on the validation set.

With drafts or a memory, that is the --edit-threshold. Without, it is what sets the model's length.
"""

import argparse
from pathlib import Path

from fairseq_levt.cli import arguments
from fairseq_levt.cli.outputs import save_checkpoint, staged
from fairseq_levt.decoding.options import Grid, Settings, flag_of
from fairseq_levt.errors import LevtError, SentenceError
from fairseq_levt.formats import prepared
from fairseq_levt.formats.exported import store_decoding
from fairseq_levt.loaded_model import LoadedModel
from fairseq_levt.opening import choose_device, open_model
from fairseq_levt.pipeline.job import Job, Segment, Tokens
from fairseq_levt.pipeline.resources import Resources
from fairseq_levt.registration import import_plugin
from fairseq_levt.resources.corpus import Corpus
from fairseq_levt.text.scoring import bleu_tokenizer
from fairseq_levt.text.speller import Spelt
from fairseq_levt.tuning import Trial, Validation


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    text = parser.add_mutually_exclusive_group().add_argument
    text(
        "--valid", metavar="PREFIX", help="files to tune on, less the suffix; or one, as in prepare"
    )
    text("--valid-subset", default="valid", help="or the data folder's split (valid)")
    add = parser.add_argument
    add("--draft-lang", metavar="LANG", help="the drafts' suffix")
    add(
        "--metric",
        choices=["ter", "bleu", "f0.5"],
        help="what to optimise (ter with drafts, else bleu)",
    )
    add("--bleu-tokenizer", metavar="NAME", help="one of sacreBLEU's (the target language's)")
    arguments.add_memory(parser)
    add("--save", action="store_true", help="make the best settings the model's defaults")
    arguments.add_settings(parser)


def run(args: argparse.Namespace) -> None:
    path, data = arguments.model_and_data(args)
    model = open_model(path, data, choose_device(args.device))
    draft_lang = args.draft_lang or (model.languages[0] if model.source_is_draft else None)
    suffixes = [*model.languages, *filter(None, [draft_lang])]
    if args.memory and draft_lang:
        raise LevtError("--memory serves only segments without a draft; drop it, or the drafts.")
    if args.valid:
        segments, references = _read_text(args.valid, suffixes)
    elif data:
        segments, references = _read_split(model, data, args.valid_subset, suffixes)
    else:
        raise LevtError("Give the text to tune on, with --valid PREFIX or --data DIR.")
    jobs = _plan(model, segments, Resources.from_flags(args))
    rows = [row for row, job in enumerate(jobs) if job.match or not args.memory]
    if not rows:
        raise LevtError(f"No segment has a match in {args.memory}; lower --match-threshold.")
    tokenizer = bleu_tokenizer(model.languages[1], args.bleu_tokenizer)
    validation = Validation(
        model, [jobs[r] for r in rows], [references[r] for r in rows], tokenizer
    )
    best, has_drafts = arguments.given_settings(args), bool(draft_lang or args.memory)
    grid = _grid(model, best, has_drafts=has_drafts)
    metric = args.metric or ("ter" if has_drafts else "bleu")
    if metric == "f0.5" and not has_drafts:
        raise LevtError("--metric f0.5 counts edits to drafts; add --draft-lang, or drop it.")
    for name, values in grid.items():  # One after the other, each with the best of the earlier.
        print(_heading(name, metric, has_drafts=has_drafts))
        costs = {}
        for value in values:
            trial = validation.run(best | {name: value})
            costs[value], row = _judge(validation, trial, metric, has_drafts=has_drafts)
            print(f"{value:9.2f}", row, flush=True)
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
    import torch

    state = torch.load(path, map_location="cpu")
    state["task_state"] = (state.get("task_state") or {}) | {"decoding": settings}
    with staged(path, overwrite=True) as file:
        save_checkpoint(state, file)


def _grid(model: LoadedModel, fixed: Settings, *, has_drafts: bool) -> Grid:
    options = model.options(fixed)
    editing: Grid = {"edit_threshold": options.thresholds}
    grid = editing if has_drafts else options.grid(model.config)
    grid = {name: values for name, values in grid.items() if name not in fixed}
    if not grid:
        raise LevtError(f"No setting of {options.family} is left to tune.")
    return grid


def _heading(name: str, metric: str, *, has_drafts: bool) -> str:
    if metric == "f0.5":
        return "threshold    F0.5 precision  recall"
    if has_drafts:
        return "threshold     TER    BLEU  better   worse"
    return f"{flag_of(name)}\n    value    BLEU  length  passes"


def _judge(
    validation: Validation, trial: Trial, metric: str, *, has_drafts: bool
) -> tuple[float, str]:
    """The cost to lower, and a row of the table."""
    if metric == "f0.5":
        score = validation.edit_score(trial)
        return -score.f_half, f"{score.f_half:7.2f} {score.precision:9.2f} {score.recall:7.2f}"
    cost = -trial.bleu if metric == "bleu" else validation.error_rate(trial)
    return cost, _row(validation, trial, has_drafts=has_drafts)


def _row(validation: Validation, trial: Trial, *, has_drafts: bool) -> str:
    if not has_drafts:
        return f"{trial.bleu:7.2f} {trial.length_ratio:7.3f} {trial.passes:7.2f}"
    changes = list(validation.changes(trial))
    better, worse = sum(change < 0 for change in changes), sum(change > 0 for change in changes)
    return f"{validation.error_rate(trial):7.2f} {trial.bleu:7.2f} {better:7d} {worse:7d}"


def _plan(model: LoadedModel, segments: list[Segment], resources: Resources) -> list[Job]:
    planner, jobs = resources.added_to(model.planner()), []
    for line, segment in enumerate(segments, 1):
        try:
            jobs.append(planner(segment))
        except SentenceError as error:
            raise error.at_line(line) from None
    return jobs


def _read_text(name: str, suffixes: list[str]) -> tuple[list[Segment], list[str]]:
    corpus = Corpus(name, list(dict.fromkeys(suffixes)))
    if not corpus.count():
        raise LevtError(f"{corpus.paths[0]} is empty; give some sentences to tune on.")
    rows = [dict(zip(corpus.suffixes, row, strict=True)) for row in corpus.rows()]
    segments = [
        Segment(row[suffixes[0]], row[suffixes[2]] if suffixes[2:] else None) for row in rows
    ]
    return segments, [row[suffixes[1]] for row in rows]


def _read_split(
    model: LoadedModel, data: Path, split: str, suffixes: list[str]
) -> tuple[list[Segment], list[str]]:
    for language, vocabulary in zip(model.languages, (model.source, model.target), strict=True):
        if prepared.read_symbols(data / f"dict.{language}.txt") != vocabulary.symbols:
            raise LevtError(f"{data} has another dictionary than the model; give its own data.")
    sides = []
    for suffix, role in zip(suffixes, ("sources", "references", "drafts"), strict=False):
        name = prepared.UNMASKED + suffix if model.protection else suffix
        if not (index := prepared.find_index(data, split, model.languages, name)):
            raise LevtError(f"The {split} split of {data} has no {role} ({suffix}) to tune on.")
        sides.append(_read_side(index))
    sources, references, *drafts = sides
    if len(set(map(len, sides))) > 1:
        raise LevtError(f"The sides of the {split} split differ in length; prepare it again.")
    segments = [
        Segment(Tokens(source), Tokens(drafts[0][row]) if drafts else None)
        for row, source in enumerate(sources)
    ]
    return segments, [Spelt.of_tokens(reference, model.target).text for reference in references]


def _read_side(index: Path) -> list[list[int]]:
    if prepared.is_memory_mapped(index):
        return prepared.read_sentences(index)
    import_plugin(f"{index}, in one of fairseq's older formats,")
    from fairseq_levt.plugin.data.binary import read_older_format

    return read_older_format(index)
