"""Adds and reads the arguments that several subcommands share."""

import argparse
import importlib
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fairseq_levt.decoding.declaration import Option
from fairseq_levt.decoding.options import DECODING_OPTIONS, TERMS
from fairseq_levt.errors import LevtError, as_flag
from fairseq_levt.translation.devices import faster_device
from fairseq_levt.translation.loaded_model import LoadedModel
from fairseq_levt.translation.opening import locate, open_model
from fairseq_levt.translation.pipeline.resources import ALL_OPTIONS, REPEATABLE, RESOURCE_OPTIONS

MODEL_HELP = "en-fr, an exported folder, a Hugging Face repository (owner/name), or a checkpoint"
_METAVARS = {int: "N", float: "X", Path: "FILE", str: "TEXT"}
_STORED_DEFAULTS = "A value that the model stores replaces the default that is shown here."


def positive(text: str) -> int:
    """Parse a positive whole number, as an argument's `type`."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive whole number")
    return int(text)


def add_device(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--cpu", action="store_const", const="cpu", dest="device", help="use no GPU")
    add("--gpu", action="store_const", const="cuda", dest="device", help="use a GPU in any case")


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads", type=positive, metavar="N", help="how many to decode with (all cores)"
    )


def add_ignore(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ignore",
        type=Path,
        metavar="FILE",
        help="words that no suggestion may change, one a line",
    )


def add_user_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--user-dir", type=Path, metavar="DIR", help="a folder with your own model or decoding step"
    )


def import_user_dir(folder: Path | None) -> None:
    """Import a folder under its own name, as fairseq does, so that it registers what it has."""
    if folder is None:
        return
    path = folder.resolve()
    sys.path.insert(0, str(path.parent))
    source = path / "__init__.py"
    if not source.is_file():
        raise LevtError(f"--user-dir {folder} has no __init__.py; give the folder of your code.")
    if Path(importlib.import_module(path.name).__file__ or "").resolve() != source:
        raise LevtError(f"--user-dir {folder} has the name of another module; rename the folder.")


def add_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add("--data", type=Path, metavar="DIR", help="a folder of prepared data, for a checkpoint")
    add_user_dir(parser)
    add_device(parser)


def chosen_model(args: argparse.Namespace) -> LoadedModel:
    """Open the model that the arguments of `add_model` name."""
    import_user_dir(args.user_dir)
    path = locate(args.model)
    if args.data and path.is_dir():
        raise LevtError(f"{args.model} is a folder; an exported model needs no --data, so drop it.")
    return open_model(path, args.data, chosen_device(args, path))


def chosen_device(args: argparse.Namespace, model: Path) -> str:
    return faster_device(args.device, model, vars(args), vars(args).get("threads"))


def add_options(
    parser: argparse.ArgumentParser, title: str, names: Iterable[str], note: str | None = None
) -> None:
    """Add a group of flags for the declared options with these names."""
    group = parser.add_argument_group(title, note)
    for option in (ALL_OPTIONS[name] for name in names):
        if option.keyword:
            flags = dict.fromkeys([as_flag(option.keyword), option.flag])
            description = option.description.replace("%", "%%")
            group.add_argument(*flags, dest=option.name, help=description, **_parsing(option))


def _parsing(option: Option) -> dict[str, Any]:
    """Return the arguments that tell argparse how to read a flag. One that is left out is None."""
    if option.name in REPEATABLE:
        return {"action": "append", "type": Path, "metavar": "FILE"}
    if option.type is not bool:
        return {"type": option.type, "metavar": _METAVARS[option.type]}
    action = argparse.BooleanOptionalAction if option.is_negatable else "store_true"
    return {"action": action, "default": None}


def add_storable_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags for the options that a model can store."""
    names = [name for name, option in DECODING_OPTIONS.items() if option.storable]
    add_options(parser, "decoding", names, _STORED_DEFAULTS)


def add_all_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags of a command that translates lines of text."""
    parser.add_argument(
        "--constraints",
        nargs="?",
        const="ordered",
        choices=["ordered", "unordered"],
        help="read terms after each line's tabs",
    )
    parser.add_argument(
        "--split-sentences",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="translate a paragraph one sentence at a time, which is the default",
    )
    add_options(parser, "decoding", DECODING_OPTIONS, _STORED_DEFAULTS)
    add_options(parser, "glossary, translation memory and protected spans", RESOURCE_OPTIONS)


def given_settings(args: argparse.Namespace, *, input_has_terms: bool = False) -> dict[str, Any]:
    """Return the decoding options that the user gave.

    Args:
        input_has_terms: whether the input can hold terms even without --constraints.
    """
    flags = vars(args)
    names = [name for name, option in DECODING_OPTIONS.items() if option.keyword]
    given = {name: flags[name] for name in names if flags.get(name) is not None}
    if flags.get("constraints"):
        given.setdefault("unordered_terms", flags["constraints"] == "unordered")
    if not (input_has_terms or flags.get("constraints") or flags.get("glossary")):
        DECODING_OPTIONS.refuse_if_needing(TERMS, given, "--constraints or --glossary")
    return given
