"""Average the weights of several checkpoints of one run."""

import argparse
from pathlib import Path

from fairseq_levt.cli.outputs import add_output, save_checkpoint, staged
from fairseq_levt.plugin.checkpoints.averaging import average_checkpoints


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoints", type=Path, nargs="+", help="the checkpoints")
    parser.add_argument("--ema", action="store_true", help="take the weights of --store-ema")
    add_output(parser, "FILE", "the checkpoint to write")


def run(args: argparse.Namespace) -> None:
    with staged(args.out, overwrite=args.overwrite) as file:
        save_checkpoint(average_checkpoints(args.checkpoints, ema=args.ema), file)
    print(f"Wrote {args.out}, the mean of {len(args.checkpoints)} checkpoints.")
