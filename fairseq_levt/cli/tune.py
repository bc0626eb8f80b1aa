"""Find the decoding settings that do best on the validation set.

With drafts or a memory, it tunes --edit-threshold. Otherwise it tunes the options that control the
length of the output, and how much a first pass is refined. An option changes only if another value
is significantly better, or clearly faster and no worse. With --max-false-alarms or --clean, it then
makes editing more cautious, until few enough correct sentences are changed.
"""

import argparse
import functools
from pathlib import Path

from fairseq_levt.cli import arguments
from fairseq_levt.cli.outputs import save_checkpoint, staged
from fairseq_levt.decoding.options import Settings, TuningGrid, flag_of
from fairseq_levt.errors import LevtError, SentenceError, check_range
from fairseq_levt.files import prepared
from fairseq_levt.files.corpus import Corpus
from fairseq_levt.text.lines import read_lines
from fairseq_levt.text.scoring.bleu import bleu_tokenizer
from fairseq_levt.text.scoring.edit_score import score_edits
from fairseq_levt.text.scoring.metrics import better_and_worse, length_ratio
from fairseq_levt.text.subwords.encoder import EncodedText
from fairseq_levt.translation.exported.folder import store_decoding
from fairseq_levt.translation.loaded_model import LoadedModel
from fairseq_levt.translation.opening import check_writable, locate, open_model
from fairseq_levt.translation.pipeline import stages
from fairseq_levt.translation.pipeline.resources import Resources
from fairseq_levt.translation.pipeline.segment import Segment, Tokens
from fairseq_levt.translation.pipeline.sentence import Sentence
from fairseq_levt.translation.registration import import_plugin
from fairseq_levt.translation.tuning import Trial, Tuner, Validation

# These apply only to the tuning run. A stored beam would slow down every later translation.
_NOT_STORED = ("beam_size", "max_length_b")

_MAX_FALSE_ALARMS = 0.04
_CAUTIOUS_VALUES = (
    *(0.4, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9),
    *(0.95, 0.97, 0.98, 0.99, 0.995, 0.999, 1.0),
)


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    text = parser.add_mutually_exclusive_group().add_argument
    text("--valid", metavar="PREFIX", help="the text to tune on, named as for prepare --valid")
    text("--valid-subset", default="valid", help="or the data folder's split (valid)")
    add = parser.add_argument
    add("--draft-lang", metavar="LANG", help="the drafts' suffix")
    add(
        "--metric",
        choices=["ter", "bleu", "f0.5"],
        help="what to optimise (ter with drafts, else bleu)",
    )
    add("--clean", type=Path, metavar="FILE", help="correct sentences, which should stay unchanged")
    add(
        "--max-false-alarms",
        type=float,
        metavar="X",
        help=f"the largest share of those that may be changed ({_MAX_FALSE_ALARMS}); without "
        "--clean, the references serve as the correct drafts",
    )
    add("--bleu-tokenizer", metavar="NAME", help="one of sacreBLEU's (the target language's)")
    arguments.add_options(parser, "translation memory", ["memory", "match_threshold"])
    add("--save", action="store_true", help="make the best settings the model's defaults")
    arguments.add_storable_options(parser)


def run(args: argparse.Namespace) -> None:
    path, data = locate(args.model), args.data
    if args.save:
        check_writable(args.model)
    arguments.import_user_dir(args.user_dir)
    model = open_model(path, data, arguments.chosen_device(args, path))
    draft_lang = args.draft_lang or (model.languages[0] if model.source_is_draft else None)
    suffixes = [*model.languages, *filter(None, [draft_lang])]
    if args.memory and draft_lang:
        raise LevtError("--memory serves only segments without a draft; drop it, or the drafts.")
    _check_clean_flags(args, model)
    if args.valid:
        segments, references = _read_text(args.valid, suffixes)
    elif data:
        segments, references = _read_split(model, data, args.valid_subset, suffixes)
    else:
        raise LevtError("Give the text to tune on, with --valid PREFIX or --data DIR.")
    sentences = _prepare(model, segments, Resources.from_flags(args))
    rows = [row for row, each in enumerate(sentences) if each.match or not args.memory]
    if not rows:
        raise LevtError("No segment has a match in the memory; lower --match-threshold.")
    has_drafts = bool(draft_lang or args.memory)
    if args.metric == "f0.5" and not has_drafts:
        raise LevtError("--metric f0.5 counts edits to drafts; add --draft-lang, or drop it.")
    validation = Validation(
        model,
        [sentences[row] for row in rows],
        [references[row] for row in rows],
        metric=args.metric or ("ter" if has_drafts else "bleu"),
        tokenizer=bleu_tokenizer(model.languages[1], args.bleu_tokenizer),
    )
    given = _given_settings(args, model, has_drafts=has_drafts)
    clean = None
    if args.clean or args.max_false_alarms is not None:
        if (caution := model.family.options.caution) in given:
            raise LevtError(f"The limit on false alarms chooses {flag_of(caution)}; drop one.")
        clean = _correct_drafts(model, args.clean, segments, references)
    # The edit threshold is chosen first, as if there were no false alarms.
    is_gated = clean and model.family.options.caution == "sentence_threshold"
    best = {**given, "sentence_threshold": 0.0} if is_gated else given
    if grids := _grids(model, best, has_drafts=has_drafts):
        best = _tune(validation, best, grids, has_drafts=has_drafts)
    elif not clean:
        raise LevtError(f"No setting of {model.family.options.family} is left to tune.")
    if clean:
        limit = _MAX_FALSE_ALARMS if args.max_false_alarms is None else args.max_false_alarms
        best = _limit_false_alarms(validation if has_drafts else None, clean, best, limit)
    if args.save:
        _store(model, path, best)


def _given_settings(args: argparse.Namespace, model: LoadedModel, *, has_drafts: bool) -> Settings:
    """Return the options that the user gave.

    A limit on iterations that is tested only on first passes is stored only for first passes.
    """
    given = arguments.given_settings(args)
    tests_first_pass = getattr(model.config, "ctc", False) and not has_drafts
    if tests_first_pass and "max_iterations" in given and "max_iterations" not in model.decoding:
        if "first_pass_iterations" in given:
            raise LevtError("Give either --max-iterations or --first-pass-iterations.")
        given["first_pass_iterations"] = given.pop("max_iterations")
    return given


def _check_clean_flags(args: argparse.Namespace, model: LoadedModel) -> None:
    if args.clean and not model.source_is_draft:
        raise LevtError(
            "--clean needs a model that edits its source; give --max-false-alarms instead, which "
            "takes the references as correct drafts."
        )
    if args.max_false_alarms is not None:
        if model.family.options.caution not in model.family.options.supported:
            raise LevtError(f"--max-false-alarms does not apply to {model.family.options.family}.")
        check_range("--max-false-alarms", args.max_false_alarms, 0, 1)


def _correct_drafts(
    model: LoadedModel, path: Path | None, segments: list[Segment], references: list[str]
) -> Validation:
    """Return drafts that should stay as they are: the lines of `path`, or else the references."""
    texts = list(filter(None, read_lines(path))) if path else references
    if not texts:
        raise LevtError(f"{path} is empty; give some correct sentences.")
    if model.source_is_draft:
        correct = list(map(Segment, texts))
    else:
        correct = [Segment(each.source, text) for each, text in zip(segments, texts, strict=True)]
    sentences = _prepare(model, correct, Resources())
    return Validation(model, sentences, texts, metric="f0.5", tokenizer="none")


def _limit_false_alarms(
    drafts: Validation | None, clean: Validation, best: Settings, limit: float
) -> Settings:
    """Make the `best` settings more cautious, until few enough `clean` sentences change.

    If there are `drafts` with errors, the table also shows how well each value corrects them.
    """
    name = clean.model.family.options.caution
    start = getattr(clean.model.options(best), name)
    # The check of meaning has no threshold. If it exceeds the limit, only "never edit" would pass.
    may_check = getattr(clean.model.config, "ctc", False) and "check_meaning" not in best
    may_check = may_check and not clean.model.config.scorer_layers
    if may_check and clean.changed_share({**best, name: _CAUTIOUS_VALUES[-2]}) > limit:
        print("The check of meaning changes too many at any threshold: --no-check-meaning")
        best = {**best, "check_meaning": False}
    print(f"{flag_of(name)}, and the clean sentences that change")
    for value in [start, *(value for value in _CAUTIOUS_VALUES if value > start)]:
        best = {**best, name: value}
        share = clean.changed_share(best)
        cells = _cells(drafts, drafts.run(best), has_drafts=True) if drafts else {}
        scores = (f"{heading} {cell}" for heading, cell in cells.items())
        print(f"{value:9.3f} {share:9.1%}  ", *scores, flush=True)
        if share <= limit:
            break
    print("Within the limit:", _as_flags({name: best[name]}))
    return best


def _tune(
    validation: Validation, given: Settings, grids: list[TuningGrid], *, has_drafts: bool
) -> Settings:
    """Go through the grids and print their tables. Return the best settings and the given ones."""
    options = validation.model.options(given)
    names = [name for grid in grids for name in (*grid.start, *grid.values)]
    current = {name: getattr(options, name) for name in names}
    tuner = Tuner(
        run=validation.run,
        show=functools.partial(_print_table, validation),
        speed_settings=options.speed_settings,
        is_exhaustive=has_drafts,  # Users compare all thresholds to choose their own trade-off.
    )
    best = tuner.best({**given, **current}, grids)
    tuned = {name: best[name] for name in current}
    verdict = "No value wins beyond noise, so keep:" if tuned == current else "Best:"
    print(verdict, _as_flags(tuned))
    return best


def _store(model: LoadedModel, path: Path, tested: Settings) -> None:
    """Store the settings in the model, except for those that name a file if it is a checkpoint."""
    left_out = {
        name: value
        for name, value in tested.items()
        if name in _NOT_STORED or (isinstance(value, Path) and not path.is_dir())
    }
    settings = {name: value for name, value in tested.items() if name not in left_out}
    if path.is_dir():
        store_decoding(path, settings)
    else:
        _store_in_checkpoint(path, {**model.decoding, **settings})
    note = f" To decode as tested, also give {_as_flags(left_out)}." if left_out else ""
    print(f"Stored in {path}.{note}")


def _store_in_checkpoint(path: Path, settings: Settings) -> None:
    import torch

    state = torch.load(path, map_location="cpu")
    state["task_state"] = (state.get("task_state") or {}) | {"decoding": settings}
    with staged(path, overwrite=True) as file:
        save_checkpoint(state, file)


def _grids(model: LoadedModel, given: Settings, *, has_drafts: bool) -> list[TuningGrid]:
    """Return the grids for this model, leaving out any value that conflicts with `given`."""
    options = model.options(given)
    editing = [TuningGrid({}, {"edit_threshold": options.edit_thresholds(model.config)})]
    grids = [
        TuningGrid(start, {name: values for name, values in tried.items() if name not in given})
        for start, tried in (editing if has_drafts else options.tuning_grids(model.config))
        if all(given.get(name, value) == value for name, value in start.items())
    ]
    return grids if len(grids) > 1 or any(grid.values for grid in grids) else []


def _as_flags(settings: Settings) -> str:
    return " ".join(f"{flag_of(name)} {value}" for name, value in settings.items())


def _print_table(validation: Validation, name: str, grid: TuningGrid, trials: list[Trial]) -> None:
    """Print the scores of the values that were tried for the option `name`."""
    has_drafts = name == "edit_threshold"
    if not has_drafts:
        earlier = list(grid.values)[: list(grid.values).index(name)]
        fixed = {key: trials[0].settings[key] for key in (*grid.start, *earlier) if key != name}
        print(flag_of(name) + (f", with {_as_flags(fixed)}" if fixed else ""))
    rows = [_cells(validation, trial, has_drafts=has_drafts) for trial in trials]
    print(f"{'threshold' if has_drafts else 'value':>9}", *(f"{key:>9}" for key in rows[0]))
    for trial, row in zip(trials, rows, strict=True):
        value = trial.settings[name]
        cells = [f"{value:.2f}" if isinstance(value, float) else value, *row.values()]
        print(*(f"{cell:>9}" for cell in cells), flush=True)


def _cells(validation: Validation, trial: Trial, *, has_drafts: bool) -> dict[str, str]:
    """Return a trial's row of the table, keyed by the headings of the columns."""
    metrics, outputs = validation.metrics, trial.outputs
    if validation.metric == "f0.5":
        edits = score_edits(validation.drafts, outputs, validation.references)
        scores = {"F0.5": edits.f_half, "precision": edits.precision, "recall": edits.recall}
        return {heading: f"{score:.2f}" for heading, score in scores.items()}
    bleu = metrics.bleu(outputs)
    cells = {"BLEU": f"{bleu.value:.2f}"}
    if has_drafts or validation.metric == "ter":
        cells = {"TER": f"{metrics.ter(outputs).value:.2f}"} | cells
    if not has_drafts:
        return cells | {"length": f"{length_ratio(bleu):.3f}", "passes": f"{trial.passes:.2f}"}
    better, worse = better_and_worse(metrics.ter(validation.drafts), metrics.ter(outputs))
    return cells | {"better": str(better), "worse": str(worse)}


def _prepare(model: LoadedModel, segments: list[Segment], resources: Resources) -> list[Sentence]:
    sentences = stages.prepare(segments, resources.added_to(model.preprocessor()))
    try:
        stages.raise_first_error(sentences)
    except SentenceError as error:
        raise error.at_line(error.row + 1) from None
    return sentences


def _read_text(name: str, suffixes: list[str]) -> tuple[list[Segment], list[str]]:
    """Read segments and references from text. `suffixes` are source, target and any draft."""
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
    """Read segments and references from a split of a prepared data folder."""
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
    return segments, [
        EncodedText.of_tokens(reference, model.target).text for reference in references
    ]


def _read_side(index: Path) -> list[list[int]]:
    if prepared.is_memory_mapped(index):
        return prepared.read_sentences(index)
    import_plugin(f"{index}, in one of fairseq's older formats,")
    from fairseq_levt.plugin.data.binary import read_older_format

    return read_older_format(index)
