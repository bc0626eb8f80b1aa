"""The `fairseq-levt` command: one module a subcommand, each with `configure` and `run`."""

import argparse
import logging
import sys
from collections.abc import Sequence

from fairseq_levt.cli import average, convert, demo, distill, explain, info, path, prepare, tune
from fairseq_levt.errors import LevtError

_COMMANDS = (prepare, path, info, demo, convert, distill, average, tune, explain)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="fairseq-levt", description="Edit models for fairseq.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        name, summary = module.__name__.rpartition(".")[2], module.__doc__
        command = commands.add_parser(name, help=summary, description=summary)
        module.configure(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(arguments)
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    try:
        args.run(args)
    except (LevtError, OSError) as error:
        print(f"fairseq-levt: error: {error}", file=sys.stderr)
        return 1
    return 0
