"""Counts the lines whose translation is refused, or differs in a number, a sign or an address.

The comparison uses nothing of the package's own span finder. It is written for English to French.
"""

import argparse
import collections
import re
from pathlib import Path

import fairseq_levt
from fairseq_levt.translation.pipeline.segment import Segment

_TIME = re.compile(r"(?i)\b(\d\d?)(?:[:.](\d\d))? ?([ap])\.?m\b\.?")
_NUMBER = re.compile(r"(?:(?<![\w)])-)?\d+(?:[.,]\d+)*")
_SIGN = re.compile(r"[^\w\s.,;:!?'\"()«»“”‘’…—–-]|[_²³½¼¾]")  # noqa: RUF001
_ADDRESS = re.compile(r"[\w.+-]+@[\w.-]+\w|\w+://[^\s<>`]*[\w/]|[\w-]{2,}(?:\.[a-z_]\w+)+")


def numbers(text: str, *, is_english: bool) -> collections.Counter[str]:
    if is_english:
        text = _TIME.sub(
            lambda t: f"{int(t[1]) % 12 + 12 * (t[3] in 'pP'):02}:{t[2] or '00'}", text
        )
    # Thousands are joined, and a decimal comma becomes a point.
    text = re.sub(r"(?<=\d)[,\u00a0\u202f](?=\d{3}(?!\d))", "", text)
    return collections.Counter(number.replace(",", ".") for number in _NUMBER.findall(text))


def differences(source: str, output: str) -> dict[str, list[str]]:
    """Return what an output has lost or gained, by kind."""
    source = re.sub(r" per ?cent\b", "%", source) if "%" in output else source
    sides = {
        "number": (numbers(source, is_english=True), numbers(output, is_english=False)),
        "sign": [collections.Counter(_SIGN.findall(text)) for text in (source, output)],
        "address": [collections.Counter(_ADDRESS.findall(text)) for text in (source, output)],
    }
    found = {f"{kind} lost": list(old - new) for kind, (old, new) in sides.items()}
    found |= {f"{kind} added": list(new - old) for kind, (old, new) in sides.items()}
    return {kind: items for kind, items in found.items() if items}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("source", type=Path, help="English text, with a segment on each line")
    args = parser.parse_args()
    sources = args.source.read_text(encoding="utf-8").splitlines()
    results = fairseq_levt.load(args.model).translate_segments([Segment(s) for s in sources])
    counts = collections.Counter[str]()
    for source, result in zip(sources, results, strict=True):
        output = "" if isinstance(result, Exception) else result.text
        if found := differences(source, output) if output else {"refused": [str(result)]}:
            counts.update(found.keys())
            print(f"{found}\n  {source}\n  {output}")
    print(f"{len(sources)} lines: {dict(counts) or 'no differences'}")


if __name__ == "__main__":
    main()
