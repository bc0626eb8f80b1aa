"""Print the folder to give to --user-dir."""

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def run(args: argparse.Namespace) -> None:
    print(Path(__file__).absolute().parent.parent)
