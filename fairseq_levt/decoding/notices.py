"""What a user must be told about outputs: that they may be cut, or that a draft was replaced."""

from collections import Counter

from fairseq_levt.decoding.hypothesis import Hypothesis

_WARNINGS = {
    "cut": "{count} of the outputs may be cut, first that of line {line}: each met the length "
    "limit, or has a source far longer than any in training. Raise --max-len-b, or shorten the "
    "sentences; `fairseq-levt translate` splits paragraphs.",
    "replaced": "{count} of the drafts were replaced, because they do not translate their sources; "
    "the first is that of line {line}.",
}
# A model writes about as much as it was trained to, however long the source.
_FAR_LONGER = 1.5


def may_be_cut(hypothesis: Hypothesis, source_length: int, longest_source: int | None) -> bool:
    """Tell if an output met its length limit, or its source is far longer than any in training."""
    is_unfamiliar = bool(longest_source and source_length > _FAR_LONGER * longest_source)
    return hypothesis.met_limit or is_unfamiliar


class Notices:
    """Counts the lines of each kind, for one warning at the end of a run."""

    def __init__(self) -> None:
        self.counts = Counter[str]()
        self._first_lines: dict[str, int] = {}

    def add(self, line: int, *, cut: bool, replaced: bool) -> None:
        for kind in ["cut"] * cut + ["replaced"] * replaced:
            self.counts[kind] += 1
            self._first_lines[kind] = min(line, self._first_lines.get(kind, line))

    def warnings(self) -> list[str]:
        return [
            _WARNINGS[kind].format(count=count, line=self._first_lines[kind])
            for kind, count in self.counts.items()
        ]
