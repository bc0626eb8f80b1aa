"""The processor time of each kind of work for a line, beside that of a plain translation.

The drafts are the references. Terms, fuzzy matches and markup are made from the same lines.
"""

import argparse
import collections
import tempfile
import time
from pathlib import Path

import fairseq_levt
from benchmarks.common import print_table
from fairseq_levt.text.lines import read_lines

TURN = 10  # lines that each kind of work gets in one turn


def with_middle_word(line: str, template: str) -> str:
    words = line.split()
    words[len(words) // 2] = template.format(words[len(words) // 2])
    return " ".join(words)


def longest_words(line: str) -> list[str]:
    return sorted(filter(str.isalpha, dict.fromkeys(line.split())), key=len)[-2:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--source", type=Path, required=True)
    parser.add_argument("--reference", type=Path, required=True)
    parser.add_argument("--every", type=int, default=30, help="take only every so many lines")
    args = parser.parse_args()
    sources, references = (
        list(read_lines(path))[:: args.every] for path in (args.source, args.reference)
    )
    plain = fairseq_levt.load(args.model, device="cpu", threads=1)
    with tempfile.TemporaryDirectory() as folder:
        pairs = zip(sources, references, strict=True)
        rows = (f"{with_middle_word(source, 'green')}\t{target}\n" for source, target in pairs)
        (memory := Path(folder, "memory.tsv")).write_text("".join(rows), "utf-8")
        matching = fairseq_levt.load(args.model, device="cpu", threads=1, memory=memory)
    tasks = {
        "translating": lambda lines, _: plain.translate(lines),
        "editing a draft": plain.translate,
        "estimating quality": plain.estimate,
        "confidences": lambda lines, _: plain.translate(lines, confidences=True),
        "alignments": lambda lines, _: plain.translate(lines, alignments=True),
        "a pair of tags": lambda lines, _: plain.translate(
            [with_middle_word(line, "<b>{}</b>") for line in lines]
        ),
        "two terms": lambda lines, targets: plain.translate(
            lines, terms=list(map(longest_words, targets))
        ),
        "a fuzzy match": lambda lines, _: matching.translate(lines),
    }
    seconds = collections.Counter()
    for first in range(0, len(sources), TURN):
        for name, task in tasks.items():
            start = time.process_time()
            task(sources[first : first + TURN], references[first : first + TURN])
            seconds[name] += time.process_time() - start
    print_table(
        [
            {"work": name, "ms": 1000 * own / len(sources), "ratio": own / seconds["translating"]}
            for name, own in seconds.items()
        ]
    )


if __name__ == "__main__":
    main()
