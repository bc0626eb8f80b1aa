"""Arguments that several subcommands share."""

import argparse
from pathlib import Path


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive whole number")
    return int(text)


def add_model(parser: argparse.ArgumentParser, flag: str, description: str) -> None:
    parser.add_argument("data", type=Path, help="a folder of prepared data")
    parser.add_argument(flag, type=Path, required=True, metavar="CHECKPOINT", help=description)
    parser.add_argument(
        "--cpu", action="store_const", const="cpu", dest="device", help="use no GPU"
    )
