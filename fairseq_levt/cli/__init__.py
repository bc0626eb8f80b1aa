"""The `fairseq-levt` command: each subcommand is a module with `configure` and `run`.

`run` may return an exit status, and the module may set `ERROR_STATUS` in place of 1.
"""

import argparse
import importlib
import logging
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq_levt.errors import LevtError
from fairseq_levt.ops import process, threads
from fairseq_levt.translation.registration import import_plugin

# Only the chosen subcommand is imported, because importing torch and fairseq takes seconds.
_COMMANDS = {
    "prepare": "Turn raw parallel text into a vocabulary and fairseq's binary data.",
    "distill": "Replace the training targets with an autoregressive teacher's translations.",
    "noise": "Make synthetic drafts: write clean text again with errors.",
    "drafts": "Make synthetic drafts: each model translates the fold that it held out.",
    "average": "Average the weights of several checkpoints of one run.",
    "ngrams": "Count an n-gram model of the training targets, to guide a first pass's search.",
    "export": "Write a model as a folder that works without fairseq.",
    "prune": "Make an exported model smaller and faster.",
    "tune": "Find the decoding settings that do best on the validation set.",
    "translate": "Translate or edit text, with one line out for each line in.",
    "check": "Proofread text, Markdown and HTML files.",
    "serve": "Serve models over HTTP, to other tools and in a web page.",
    "evaluate": "Score a model, or a file of translations, against references.",
    "explain": "Show each iteration's edits.",
    "convert": "Turn a checkpoint of fairseq's levenshtein_transformer into one for --task levt.",
    "demo": "Train a toy model, and show it at work.",
    "path": "Print the folder to give to --user-dir, or the folder of a model.",
    "info": "Print versions, and which kernels are built.",
}
_NEED_FAIRSEQ = {"prepare", "distill", "drafts", "average", "export", "convert", "demo"}


def main(arguments: Sequence[str] | None = None) -> int:
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    logging.getLogger("fairseq_levt.translation.devices").setLevel(logging.INFO)
    process.silence_dependencies()
    process.collect_garbage_rarely()
    threads.limit_command_to_quota()
    error_status = 1
    try:
        args = _parse(list(sys.argv[1:] if arguments is None else arguments))
        error_status = args.error_status
        status: int | None = args.run(args)
        sys.stdout.flush()
    except (Exception, KeyboardInterrupt) as error:
        status = process.report(error)
        if status is None and error_status == 1:
            raise
        if status is None:  # Python's own status, 1, has another meaning for this command.
            traceback.print_exc()
        return error_status if status in (None, 1) else int(status or 0)
    return status or 0


class _StoreOnce(argparse.Action):
    """Stores a flag's value. It refuses a second file or folder, which would replace the first."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        names_files = self.type is Path or self.metavar in ("FILE", "DIR", "PREFIX")
        if flag and names_files and getattr(namespace, self.dest) not in (self.default, value):
            raise LevtError(f"{flag} takes only one value; give it once.")
        setattr(namespace, self.dest, value)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="fairseq-levt", description="Edit models for fairseq.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if arguments[:1] == [name]:
            if name in _NEED_FAIRSEQ:
                import_plugin(f"`fairseq-levt {name}`")
            module = importlib.import_module(f"{__name__}.{name}")
            command.description = module.__doc__
            command.register("action", None, _StoreOnce)
            module.configure(command)
            command.set_defaults(run=module.run, error_status=getattr(module, "ERROR_STATUS", 1))
    return parser.parse_args(arguments)
