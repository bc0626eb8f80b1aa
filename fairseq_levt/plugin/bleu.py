"""Validation BLEU, logged as plain numbers, and logged even while every output is empty."""

from typing import Any

from fairseq.logging import metrics
from sacrebleu.metrics import BLEU

_ORDERS = range(4)
_KEYS = ["_bleu_sys_len", "_bleu_ref_len"] + [
    f"_bleu_{kind}_{order}" for kind in ("counts", "totals") for order in _ORDERS
]


def log_bleu(logging_outputs: list[dict[str, Any]]) -> None:
    if not any(_KEYS[0] in log for log in logging_outputs):
        return  # a training step
    for key in _KEYS:
        metrics.log_scalar(key, int(sum(log.get(key, 0) for log in logging_outputs)))
    metrics.log_derived("bleu", _bleu)


def _bleu(meters: Any) -> float:
    output_length, reference_length, *ngrams = (int(meters[key].sum) for key in _KEYS)
    bleu = BLEU.compute_bleu(ngrams[:4], ngrams[4:], output_length, reference_length, "exp")
    return round(bleu.score, 2)
