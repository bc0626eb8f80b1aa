"""Everything that touches fairseq. Importing it registers the task, models and criteria."""

from fairseq_levt.plugin import compat, exposure, task
from fairseq_levt.plugin.families import (
    fertility,
    halting,
    insertion,
    levenshtein,
    levenshtein_criteria,
    multipass,
    rnn,
)

compat.install()

__all__ = [
    "exposure",
    "fertility",
    "halting",
    "insertion",
    "levenshtein",
    "levenshtein_criteria",
    "multipass",
    "rnn",
    "task",
]
