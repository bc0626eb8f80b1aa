"""Whether an English to French model mends what is wrong, and leaves what is right.

- `references`: how many human translations it changes, when they are its drafts.
- `errors`: the same, each with one wrong noun, number, negation or antonym. A draft is *mended* if
  the wrong word is gone and the right one, or a listed synonym, is there. A negation must be added
  or removed whole. *The rest is kept* if nothing changed more than one word away from the error.
- `drafts`: the BLEU of each `--drafts` file, before and after editing.
- `matches`: a pair is the match for its own source with a negation added or removed, or with an
  antonym. The output *keeps the old meaning* if it still has the old word or negation, or lacks the
  new negation. These are tests of words, so a fresh translation is measured beside it.
"""

import argparse
import json
import statistics
from collections.abc import Iterator
from pathlib import Path

from rapidfuzz.distance import LCSseq, Postfix, Prefix
from sacrebleu import corpus_bleu

from benchmarks.common import print_table
from benchmarks.corruptions import OF_REFERENCES, OF_SOURCES, Corruption, corrupt, count
from fairseq_levt.cli import arguments
from fairseq_levt.decoding.options import DECODING_OPTIONS
from fairseq_levt.text.lines import read_lines
from fairseq_levt.text.words import rough_words
from fairseq_levt.translation.pipeline.segment import Previous, Segment
from fairseq_levt.translation.translator import Translator

PARTS = ("references", "errors", "drafts", "matches")
MATCHES = {"negation added": 70, "negation removed": 60, "antonym": 70}


def make_cases(args: argparse.Namespace) -> Iterator[dict]:
    pairs = list(zip(read_lines(args.source), read_lines(args.reference), strict=True))

    def case(part: str, kind: str, source: str, reference: str, **more: object) -> dict:
        return {"part": part, "kind": kind, "source": source, "reference": reference, **more}

    def patterns(corruption: Corruption) -> dict:
        return {"right": corruption.right, "wrong": corruption.wrong}

    for pair in pairs[: args.lines]:
        yield case("references", "references", *pair, draft=pair[1])
    for kind, corrupter in OF_REFERENCES.items():
        for *pair, made in corrupt(corrupter, pairs, args.errors, args.seed):
            yield case("errors", kind, *pair, draft=made.text, **patterns(made))
    for path in args.drafts:
        for pair, draft in list(zip(pairs, read_lines(path), strict=True))[: args.lines]:
            yield case("drafts", path.name, *pair, draft=draft)
    for kind, corrupter in OF_SOURCES.items():
        for old, reference, made in corrupt(corrupter, pairs, MATCHES[kind], args.seed):
            yield case("matches", kind, made.text, reference, old_source=old, **patterns(made))


def translate(model: Translator, cases: list[dict]) -> None:
    """Give each case its `output`, and each match a `fresh` translation too."""
    jobs = []
    for case in cases:
        if "old_source" in case:
            previous = Previous(case["old_source"], case["reference"])
            jobs.append((case, "output", Segment(case["source"], previous=previous)))
            jobs.append((case, "fresh", Segment(case["source"])))
        else:
            jobs.append((case, "output", Segment(case["source"], case["draft"])))
    results = model.translate_segments([segment for *_, segment in jobs])
    for (case, key, _), result in zip(jobs, results, strict=True):
        case[key] = getattr(result, "text", "")  # A refusal counts as an empty output.


def is_mended(case: dict) -> bool:
    has_right = not case["right"] or count(case["right"], case["output"]) > 0
    return bool(case["output"]) and has_right and not count(case["wrong"], case["output"])


def keeps_the_rest(case: dict) -> bool:
    right, draft, output = (rough_words(case[key]) for key in ("reference", "draft", "output"))
    before = max(Prefix.similarity(right, draft) - 1, 0)
    after = max(Postfix.similarity(right, draft) - 1, 0)
    return output[:before] == right[:before] and output[::-1][:after] == right[::-1][:after]


def keeps_old_meaning(case: dict, key: str) -> bool:
    return (
        count(case["right"], case[key]) > 0
        if case["right"]
        else not count(case["wrong"], case[key])
    )


def percent(values: Iterator[float]) -> float:
    return 100 * statistics.fmean(values)


def share_of_words_kept(case: dict, key: str) -> float:
    stored = rough_words(case["reference"])
    return LCSseq.similarity(stored, rough_words(case[key])) / len(stored)


def summary(part: str, cases: list[dict]) -> dict:
    """Return the columns of the table for some cases of one part."""
    if part == "errors":
        return {
            "mended, %": percent(map(is_mended, cases)),
            "the rest kept, %": percent(map(keeps_the_rest, cases)),
            "both, %": percent(is_mended(case) and keeps_the_rest(case) for case in cases),
        }
    if part == "matches":
        return {
            "old meaning": sum(keeps_old_meaning(case, "output") for case in cases),
            "afresh": sum(keeps_old_meaning(case, "fresh") for case in cases),
            "stored words kept, %": percent(share_of_words_kept(c, "output") for c in cases),
            "afresh, %": percent(share_of_words_kept(case, "fresh") for case in cases),
        }
    references = [[case["reference"] for case in cases]]
    return {"changed, %": percent(case["output"] != case["draft"] for case in cases)} | {
        f"BLEU {when}": corpus_bleu([case[key] for case in cases], references).score
        for when, key in (("before", "draft"), ("after", "output"))
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    arguments.add_model(parser)
    for name in ("--source", "--reference"):
        add(name, type=Path, required=True, help="raw text")
    add("--drafts", type=Path, nargs="+", default=[], help="other systems' translations")
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--lines", type=int, help="use only so many references and drafts")
    add("--errors", type=int, default=100, help="the most drafts with each kind of error (100)")
    add("--seed", type=int, default=1)
    add("--cases", type=Path, help="write each case and its output here, as JSON lines")
    arguments.add_threads(parser)
    arguments.add_options(parser, "decoding", DECODING_OPTIONS)
    args = parser.parse_args()
    settings = arguments.given_settings(args)
    model = Translator(arguments.chosen_model(args), settings, threads=args.threads)
    cases = [case for case in make_cases(args) if case["part"] in args.parts]
    translate(model, cases)
    if args.cases:
        lines = (json.dumps(case, ensure_ascii=False) + "\n" for case in cases)
        args.cases.write_text("".join(lines), encoding="utf-8")
    for part in dict.fromkeys(case["part"] for case in cases):
        own, groups = [case for case in cases if case["part"] == part], {}
        for case in own:
            groups.setdefault(case["kind"], []).append(case)
        groups |= {"all": own} if part in ("errors", "matches") else {}
        print_table(
            [{part: kind, "cases": len(g)} | summary(part, g) for kind, g in groups.items()]
        )


if __name__ == "__main__":
    main()
