"""Computes validation BLEU, and logs it as plain numbers, even while all outputs are empty."""

import logging
from typing import Any

from fairseq.logging import metrics
from sacrebleu.metrics import BLEU

from fairseq_levt.plugin.data.dataset import words_of
from fairseq_levt.text.scoring.bleu import bleu_tokenizer, make_bleu

logger = logging.getLogger(__name__)

_ORDERS = range(4)
_KEYS = ["_bleu_sys_len", "_bleu_ref_len"] + [
    f"_bleu_{kind}_{order}" for kind in ("counts", "totals") for order in _ORDERS
]


def batch_bleu(task: Any, results: Any, sample: dict[str, Any]) -> Any:
    """Compute a batch's BLEU as fairseq does, but with a tokeniser that suits the language."""
    cfg = task.cfg

    def text(tokens: Any, unknown: str) -> str:
        """Decode tokens, writing `<unk>` as `unknown` so that it never counts as a match."""
        joined = task.tgt_dict.string(tokens, cfg.eval_bleu_remove_bpe, unk_string=unknown)
        return str(task.tokenizer.decode(joined) if task.tokenizer else joined)

    outputs = [text(hypotheses[0]["tokens"], "UNKNOWNINOUTPUT") for hypotheses in results]
    references = [text(tokens, "UNKNOWNINREFERENCE") for tokens in words_of(sample["target"])]
    if cfg.eval_bleu_print_samples:
        logger.info("example hypothesis: %s", outputs[0])
        logger.info("example reference: %s", references[0])
    chosen = "none" if cfg.eval_tokenized_bleu else cfg.bleu_tokenizer
    return make_bleu(bleu_tokenizer(cfg.target_lang, chosen)).corpus_score(outputs, [references])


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
