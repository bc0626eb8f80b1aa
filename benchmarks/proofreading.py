"""How often a proofreader changes correct text, and how fast it is, beside Harper."""

import argparse
import collections
import functools
import statistics
from collections.abc import Callable
from pathlib import Path

import regex

import fairseq_levt
from benchmarks.common import print_table, timed
from fairseq_levt.text.corrections import Correction, apply_corrections
from fairseq_levt.text.lines import read_lines

Corrector = Callable[[list[str]], list[str]]
WORD = regex.compile(r"\p{L}+(?:'\p{L}+)*")
NEGATION = regex.compile(
    r"(?i)not?|never|nor|none|neither|cannot|without|.*n't|(?:un|non)\p{L}{5,}"
)


def ours(model: Path) -> Corrector:
    translator = fairseq_levt.load(model, device="cpu", threads=1)
    return lambda lines: list(map(apply_corrections, lines, translator.check(lines)))


def harper() -> Corrector:
    """Apply the first suggestion of each of Harper's lints that has one."""
    from harper import Language, Linter, SuggestionKind

    linter = Linter()

    def correct(line: str) -> str:
        corrections = [Correction(0, 0, "")]
        for lint in sorted(
            linter.lint(line, language=Language.PLAINTEXT), key=lambda x: x.span.start
        ):
            if lint.suggestions and lint.span.start >= corrections[-1].end:
                first = lint.suggestions[0]
                start = (
                    lint.span.end if first.kind == SuggestionKind.INSERT_AFTER else lint.span.start
                )
                corrections.append(Correction(start, lint.span.end, first.replacement_text))
        return apply_corrections(line, corrections)

    return lambda lines: list(map(correct, lines))


def harm(lines: list[str], outputs: list[str]) -> dict[str, float]:
    """Count the sentences that changed, and the words of each kind that are gone."""
    before, after = ([WORD.findall(line) for line in side] for side in (lines, outputs))
    counts = collections.Counter(word.lower() for words in before for word in words)
    kinds = {
        "rare words": lambda at, word: word.islower() and counts[word] == 1,
        "names": lambda at, word: at > 0 and word[0].isupper(),
        "negations": lambda at, word: NEGATION.fullmatch(word),
    }
    changed = {"sentences": [line != output for line, output in zip(lines, outputs, strict=True)]}
    for kind, is_of_kind in kinds.items():
        changed[kind] = [
            words.count(word) > output.count(word)
            for words, output in zip(before, after, strict=True)
            for at, word in enumerate(words)
            if is_of_kind(at, word)
        ]
    return {f"% of {len(v)} {kind}": 100 * statistics.fmean(v) for kind, v in changed.items() if v}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", type=Path, nargs="*")
    add("--harper", action="store_true", help="add Harper, which needs `pip install harper-py`")
    add("--clean", type=Path, help="correct sentences, to count false alarms on")
    add("--timed", type=Path, help="sentences to time, one at a time")
    add("--sentences", type=int, default=200, help="of those")
    add("--correct", type=Path, nargs="+", default=[], help="write FILE.SYSTEM, to be scored")
    args = parser.parse_args()
    systems = {path.parent.name: ours(path) for path in args.models}
    systems |= {"harper": harper()} if args.harper else {}
    rows = {name: {"system": name} for name in systems}
    for name, correct in systems.items():
        for path in filter(None, [args.clean, *args.correct]):
            lines = list(read_lines(path))
            outputs = correct(lines)
            Path(f"{path}.{name}").write_text("".join(f"{each}\n" for each in outputs), "utf-8")
            rows[name] |= harm(lines, outputs) if path == args.clean else {}
    times = collections.defaultdict(list)
    for line in list(read_lines(args.timed))[: args.sentences] if args.timed else ():
        for name, correct in systems.items():
            times[name].append(timed(functools.partial(correct, [line]), "cpu")[0])
    for name, seconds in times.items():
        rows[name]["median ms"] = 1000 * statistics.median(seconds)
    print_table(list(rows.values()))


if __name__ == "__main__":
    main()
