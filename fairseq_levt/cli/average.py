"""Average the weights of several checkpoints of one run."""

import argparse
from pathlib import Path

import torch

from fairseq_levt.cli.outputs import add_output, staged
from fairseq_levt.plugin.averaging import average_checkpoints


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoints", type=Path, nargs="+", help="the checkpoints")
    add_output(parser, "FILE", "the checkpoint to write")


def run(args: argparse.Namespace) -> None:
    with staged(args.out, overwrite=args.overwrite) as file:
        torch.save(average_checkpoints(args.checkpoints), file)
    print(f"Wrote {args.out}, the mean of {len(args.checkpoints)} checkpoints.")
