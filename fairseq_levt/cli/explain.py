"""Show each iteration's edits. A line of input is `source ||| draft`, then terms after tabs."""

import argparse
import dataclasses
import json
import os
import sys
from pathlib import Path

from fairseq_levt.cli.arguments import add_model
from fairseq_levt.cli.outputs import check_free, staged
from fairseq_levt.decoding.options import DecodeOptions
from fairseq_levt.errors import LevtError, SentenceError
from fairseq_levt.explanation import page, terminal
from fairseq_levt.explanation.report import explain
from fairseq_levt.plugin.loading import choose_device, load_edit_model
from fairseq_levt.text.lines import clean, scan_input, split_draft, split_terms
from fairseq_levt.translator import TextDecoder


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser, "--path", "the model")
    add = parser.add_argument
    add("--input", default="-", metavar="FILE", help="the lines to explain (standard input)")
    add("--html", type=Path, metavar="FILE", help="also write a self-contained page")
    add("--overwrite", action="store_true", help="replace an existing page")
    add("--json", action="store_true", help="print one JSON object a line")
    add(
        "--constraints",
        nargs="?",
        const="ordered",
        choices=["ordered", "unordered"],
        help="read terms after tabs",
    )
    add(
        "--glossary", type=Path, metavar="FILE", help="TSV or CSV of source phrases and their terms"
    )
    add("--soft-terms", action="store_true", help="let the model change the terms")
    add(
        "--edit-threshold",
        type=float,
        default=0.5,
        help="what an edit to a draft must exceed (0.5)",
    )
    add("--iter-decode-max-iter", type=int, help="the most iterations")
    add("--max-len-b", type=int, default=200, help="the most tokens in an output (200)")


def run(args: argparse.Namespace) -> None:
    if args.html:
        check_free(args.html, overwrite=args.overwrite, folder=False)
    elif args.overwrite:
        raise LevtError("--overwrite needs --html; add that, or drop it.")
    if args.soft_terms and not (args.constraints or args.glossary):
        raise LevtError("--soft-terms needs --constraints or --glossary; add one, or drop it.")
    options = DecodeOptions(
        max_iterations=args.iter_decode_max_iter,
        max_length_b=args.max_len_b,
        edit_threshold=args.edit_threshold,
        soft_terms=args.soft_terms,
        unordered_terms=args.constraints == "unordered",
        history=True,
    )
    task, model = load_edit_model(args.path, args.data, choose_device(args.device))
    decoder = TextDecoder(task, model, options, args.glossary)
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    reports, refused = [], 0
    for number, line in enumerate(scan_input(args.input), 1):
        try:
            if isinstance(line, LevtError):
                raise line
            text, terms = split_terms(line) if args.constraints else (clean(line), [])
            report = explain(decoder, *split_draft(text), terms)
        except LevtError as error:
            named = (
                isinstance(error, SentenceError) and f"Line {number} is refused: {error.reason}."
            )
            print(f"fairseq-levt: error: {named or error}", file=sys.stderr)
            report, refused = explain(decoder, "", "", []), refused + 1
        if args.json:
            print(json.dumps(dataclasses.asdict(report)), flush=True)
        else:
            print(terminal.render(report, colour=colour), flush=True)
        if args.html:
            reports.append(report)
    if args.html:
        with staged(args.html, overwrite=args.overwrite) as file:
            file.write_text(page.render(reports), encoding="utf-8")
    if refused:
        raise LevtError(f"{refused} of the lines were refused, and their outputs are blank.")
