"""Turn a checkpoint of fairseq's built-in levenshtein_transformer into one for --task levt."""

import argparse
from pathlib import Path

from fairseq_levt.cli.outputs import add_output, save_checkpoint, staged
from fairseq_levt.plugin.checkpoints.conversion import convert_checkpoint


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="the built-in model's checkpoint")
    add_output(parser, "FILE", "the checkpoint to write")


def run(args: argparse.Namespace) -> None:
    with staged(args.out, overwrite=args.overwrite) as file:
        save_checkpoint(convert_checkpoint(args.checkpoint), file)
    print(f"Wrote {args.out}. To decode as the built-in model does, add --paper-decoding.")
