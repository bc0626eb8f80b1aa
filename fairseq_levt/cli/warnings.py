"""Prints the warnings that a command gives after it has translated all its text."""

import sys

from fairseq_levt.decoding.cut import CutOutputs
from fairseq_levt.translation.translator import Translator


def warn(decoder: Translator, cut: CutOutputs) -> None:
    for warning in [*decoder.idle_warnings(), *[cut.warning()] * bool(cut.count)]:
        print(f"fairseq-levt: warning: {warning}", file=sys.stderr)
