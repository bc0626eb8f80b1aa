"""Detects outputs that may be truncated, and words the warning about them."""

from dataclasses import dataclass

from fairseq_levt.decoding.hypothesis import Hypothesis

# A model writes about as much as it was trained to, however long the source.
_FAR_LONGER = 1.5


def may_be_cut(hypothesis: Hypothesis, source_length: int, longest_source: int | None) -> bool:
    """Tell if an output met its length limit, or its source is far longer than any in training."""
    is_unfamiliar = bool(longest_source and source_length > _FAR_LONGER * longest_source)
    return hypothesis.met_limit or is_unfamiliar


@dataclass
class CutOutputs:
    """Counts the outputs that may be truncated, for one warning at the end of a run."""

    count: int = 0
    first_line: int = 0

    def add(self, line: int) -> None:
        self.first_line = min(self.first_line, line) if self.count else line
        self.count += 1

    def warning(self) -> str:
        return (
            f"{self.count} of the outputs may be cut, first that of line {self.first_line}: each "
            "met the length limit, or has a source far longer than any in training. Raise "
            "--max-len-b, or shorten the sentences; `fairseq-levt translate` splits paragraphs."
        )
