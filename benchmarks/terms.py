"""Hard terms, ours beside fairseq's constrained beam search. Terms are words of the reference."""

import argparse
import random
import re
import statistics
from pathlib import Path

import sacrebleu
import torch

from benchmarks.common import describe_machine, print_table
from benchmarks.decoding import one_by_one, take_turns
from benchmarks.systems import Setting, System, workers
from fairseq_levt.text.lines import read_lines
from fairseq_levt.text.subwords.pieces import join_pieces
from fairseq_levt.text.subwords.tokenizer import MODEL_FILE, Tokenizer


def draw_terms(references: list[str]) -> list[list[str]]:
    """One to three words of each reference, in its order."""
    draw, terms = random.Random(1), []
    for reference in references:
        words = re.findall(r"\w+(?:-\w+)*", reference)
        places = draw.sample(range(len(words)), min(len(words), draw.randint(1, 3)))
        terms.append([words[place] for place in sorted(places)])
    return terms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    for name in ("--source", "--reference"):
        parser.add_argument(name, type=Path, required=True, help="raw text")
    parser.add_argument("--ours", required=True, help="a checkpoint")
    parser.add_argument("--teacher", help="a checkpoint for fairseq's constrained beam search")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()

    tokenizer, references = Tokenizer(args.data / MODEL_FILE), list(read_lines(args.reference))
    sources, terms = (
        [tokenizer.pieces(line) for line in read_lines(args.source)],
        draw_terms(references),
    )
    systems = [
        System("ours, no terms", "levt", args.ours),
        System("ours, hard terms", "levt", args.ours, "--constraints"),
        System("ours, soft terms", "levt", args.ours, "--constraints --soft-terms"),
        System("fairseq beam 5, no terms", "translation", args.teacher),
        System("fairseq beam 5, constrained", "translation", args.teacher, "--constraints"),
    ]
    systems = [system for system in systems if system.path]
    turns = one_by_one(sources, [[tokenizer.pieces(term) for term in row] for row in terms])
    with workers(systems, Setting(args.data, args.device, torch.get_num_threads())) as started:
        results = take_turns(started, turns)
    rows = []
    for name, result in results.items():
        outputs = [join_pieces(pieces) for pieces in result["outputs"]]
        found = [
            bool(re.search(rf"(?<![\w-]){re.escape(term)}(?![\w-])", output))
            for output, row in zip(outputs, terms, strict=True)
            for term in row
        ]
        rows.append(
            {
                "system": name,
                "terms verbatim, %": 100 * statistics.fmean(found),
                "BLEU": sacrebleu.corpus_bleu(outputs, [references]).score,
                "median ms": 1000 * statistics.median(result["seconds"]),
            }
        )
    print(describe_machine(args.device))
    print_table(rows)


if __name__ == "__main__":
    main()
