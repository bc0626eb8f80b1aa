"""Write a model as a folder that works without fairseq. Several checkpoints are averaged."""

import argparse
import dataclasses
from pathlib import Path

import torch

from fairseq_levt.cli.arguments import add_settings, given_settings
from fairseq_levt.cli.outputs import EXPORTED_MODEL, add_output, staged
from fairseq_levt.formats.exported import write_model
from fairseq_levt.opening import open_checkpoints
from fairseq_levt.text_decoder import TextDecoder


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoints", type=Path, nargs="+", metavar="CHECKPOINT", help="of one run")
    add("--data", type=Path, required=True, metavar="DIR", help="the data that it trained on")
    add_output(parser, "MODEL", "the folder to write")
    add_settings(parser)


def run(args: argparse.Namespace) -> None:
    with staged(args.out, overwrite=args.overwrite, folder=EXPORTED_MODEL) as folder:
        model = open_checkpoints(args.checkpoints, args.data, torch.device("cpu"))
        model = dataclasses.replace(model, decoding={**model.decoding, **given_settings(args)})
        # A decoder refuses what this model cannot honour. Only a search opens an n-gram model.
        TextDecoder(model, {"candidates": 2} if args.ngram_model else {})
        write_model(model, folder)
    count = len(args.checkpoints)
    print(f"Wrote {args.out}" + (f", the mean of {count} checkpoints." if count > 1 else "."))
