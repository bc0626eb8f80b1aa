"""Show the edits that the model makes in each iteration.

A line of input is a source, or `source ||| draft`. With --constraints, terms follow after tabs.
"""

import argparse
import dataclasses
import json
import os
import sys
from pathlib import Path

from fairseq_levt.cli import arguments
from fairseq_levt.cli.outputs import check_output, staged
from fairseq_levt.cli.translating import Problems
from fairseq_levt.errors import LevtError, SentenceError, check_range
from fairseq_levt.text.lines import scan_inputs, split_draft, split_terms
from fairseq_levt.translation.estimation import BAD_THRESHOLD
from fairseq_levt.translation.explanation import page, terminal
from fairseq_levt.translation.explanation.report import explain
from fairseq_levt.translation.pipeline.resources import Resources
from fairseq_levt.translation.translator import Translator


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    add = parser.add_argument
    add("--input", action="append", metavar="FILE", help="the lines to explain (standard input)")
    add("--html", type=Path, metavar="FILE", help="also write a self-contained page")
    add("--overwrite", action="store_true", help="replace an existing page")
    add("--json", action="store_true", help="print one JSON object a line")
    add("--bad-threshold", type=float, metavar="X", help="for --json: tag BAD above this (0.5)")
    arguments.add_all_options(parser)


def run(args: argparse.Namespace) -> None:
    check_output(args.html, overwrite=args.overwrite, flag="--html")
    if args.bad_threshold is not None and not args.json:
        raise LevtError("--bad-threshold needs --json; add that, or drop it.")
    bad_threshold = BAD_THRESHOLD if args.bad_threshold is None else args.bad_threshold
    check_range("--bad-threshold", bad_threshold, 0, 1)
    settings = arguments.given_settings(args) | {"history": True}
    model, resources = arguments.chosen_model(args), Resources.from_flags(args)
    translator = Translator(model, settings, resources, splits_sentences=args.split_sentences)
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    reports, problems = [], Problems(translator)
    for number, line in enumerate(scan_inputs(args.input or ["-"]), 1):
        try:
            if isinstance(line, LevtError):
                raise line
            text, terms = split_terms(line) if args.constraints else (line, [])
            report = explain(translator, *split_draft(text), terms, bad_threshold)
        except LevtError as error:
            problems.refuse(error.at_line(number) if isinstance(error, SentenceError) else error)
            report = explain(translator, "", "", [])
        problems.notices.add(number, cut=report.cut, replaced=report.replaced)
        if args.json:
            print(json.dumps(dataclasses.asdict(report)), flush=True)
        else:
            print(terminal.render(report, colour=colour), flush=True)
        if args.html:
            reports.append(report)
    if args.html:
        with staged(args.html, overwrite=args.overwrite) as file:
            file.write_text(page.render(reports), encoding="utf-8")
    problems.finish()
