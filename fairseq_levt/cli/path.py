"""Print the folder to give to --user-dir, or the folder of a model."""

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", nargs="?", metavar="MODEL", help="such as en-fr; a repository is downloaded first"
    )


def run(args: argparse.Namespace) -> None:
    if args.model is None:
        print(Path(__file__).absolute().parent.parent)
        return
    from fairseq_levt.translation.opening import locate  # This imports numpy, which is slow.

    print(locate(args.model).absolute())
