"""Arguments that several subcommands share."""

import argparse
from pathlib import Path
from typing import Any

from fairseq_levt.decoding.options import flag_of
from fairseq_levt.errors import LevtError, as_flag
from fairseq_levt.text.spans import KINDS
from fairseq_levt.translation.loaded_model import LoadedModel
from fairseq_levt.translation.opening import choose_device, locate, open_model

MODEL_HELP = "en-fr, an exported folder, a Hugging Face repository (owner/name), or a checkpoint"
# The options that a model can store: a second name for the flag, the type and the help.
_SETTINGS = {
    "max_iterations": ("--max-iterations", int, "the most iterations"),
    "max_length_b": ("--max-length", int, "the most tokens in an output"),
    "candidates": ("--beam", int, "how many candidates to search"),
    "eos_penalty": ("--eos-penalty", float, "the higher, the longer the outputs"),
    "blank_penalty": (None, float, "the higher, the longer a first pass"),
    "skip_threshold": (None, float, "do not refine a first pass whose every token is likelier"),
    "ngram_model": (None, Path, "from `fairseq-levt ngrams`; it guides a first pass's search"),
    "ngram_weight": (None, float, "the n-gram model's weight"),
    "length_bonus": (None, float, "what each token earns against the n-gram model's cost"),
    "edit_threshold": (None, float, "the probability that an edit to a draft must exceed"),
}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive whole number")
    return int(text)


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cpu", action="store_const", const="cpu", dest="device", help="use no GPU"
    )


def add_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    place = parser.add_mutually_exclusive_group().add_argument
    place("--data", type=Path, metavar="DIR", help="a folder of prepared data, for a checkpoint")
    place("--path", help="the model, as in fairseq; MODEL is then the data folder")
    add_device(parser)


def model_and_data(args: argparse.Namespace) -> tuple[Path, Path | None]:
    """Return the model's file or folder, and the data folder if one was given."""
    return (locate(args.path), Path(args.model)) if args.path else (locate(args.model), args.data)


def chosen_model(args: argparse.Namespace) -> LoadedModel:
    path, data = model_and_data(args)
    if args.data and path.is_dir():
        raise LevtError(f"{args.model} is a folder; an exported model needs no --data, so drop it.")
    return open_model(path, data, choose_device(args.device))


def add_settings(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("decoding", "Each defaults to the model's own setting.")
    for name, (alias, kind, description) in _SETTINGS.items():
        flags = filter(None, (alias, flag_of(name)))
        metavar = {int: "N", float: "X", Path: "FILE"}[kind]
        group.add_argument(*flags, dest=name, type=kind, metavar=metavar, help=description)
    group.add_argument(
        "--check-meaning",
        action=argparse.BooleanOptionalAction,
        help="replace a draft's words that a first pass finds groundless",
    )


def given_settings(args: argparse.Namespace) -> dict[str, Any]:
    names = (*_SETTINGS, "check_meaning")
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def add_protection(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("protected spans").add_argument
    add("--protect", metavar="KINDS", help=f"all, or some of {','.join(KINDS)}")
    add("--protect-pattern", metavar="REGEX", help="also protect what this matches")


def add_memory(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("translation memory").add_argument
    add("--memory", type=Path, metavar="FILE", help="PO, TMX, XLIFF or TSV; matches become drafts")
    add("--match-threshold", type=float, metavar="X", help="a match's least similarity (0.6)")


def add_terms(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("terms").add_argument
    add(
        "--constraints",
        nargs="?",
        const="ordered",
        choices=["ordered", "unordered"],
        help="read terms after each line's tabs",
    )
    add("--glossary", type=Path, metavar="FILE", help="source phrases and terms: a table, or TBX")
    add("--strict-glossary", action="store_true", help="match no other case or inflection")
    add("--soft-terms", action="store_true", help="let the model change the terms")
    add("--unordered-terms", action="store_true", help="let the terms come in any order")


def term_settings(args: argparse.Namespace, *, other_terms: bool = False) -> dict[str, Any]:
    """`other_terms`: the command has a further source of terms."""
    for name in ("soft_terms", "unordered_terms"):
        if getattr(args, name) and not (args.constraints or args.glossary or other_terms):
            flag = as_flag(name)
            raise LevtError(f"{flag} needs --constraints or --glossary; add one, or drop it.")
    unordered = args.unordered_terms or args.constraints == "unordered"
    return {"soft_terms": args.soft_terms, "unordered_terms": unordered}
