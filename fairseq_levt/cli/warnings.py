"""What a command says once all its text is translated."""

import sys

from fairseq_levt.decoding.cut import CutOutputs
from fairseq_levt.translation.translator import Translator


def warn(decoder: Translator, cut: CutOutputs) -> None:
    for warning in [*decoder.idle_warnings(), *[cut.warning()] * bool(cut.count)]:
        print(f"fairseq-levt: warning: {warning}", file=sys.stderr)
