"""fairseq's generation flags and the task's, to decoding options. None is ignored silently."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.dataclass.configs import GenerationConfig

from fairseq_levt.decoding.options import PAPER_RULES, DecodeOptions, Rules, Sampling
from fairseq_levt.errors import LevtError
from fairseq_levt.plugin.flags import as_flag, changed, flag


@dataclass
class DecodingFlags(FairseqDataclass):  # type: ignore[misc]
    edit_threshold: float = flag(0.5, "the probability that an edit to a draft must exceed")
    glossary: Optional[str] = flag(None, "TSV or CSV of source phrases and their target terms")
    soft_terms: bool = flag(False, "start from the terms, but let the model change them")
    max_term_orders: int = flag(24, "how many orders --constraints unordered tries")
    paper_decoding: bool = flag(False, "take each head's likeliest choice, as the paper does")
    int8: bool = flag(False, "decode with int8 weights, on the CPU")
    plain_decoder: bool = flag(False, "decode with the reference implementation, in plain torch")


_HONOURED = {
    *("beam", "nbest", "max_len_a", "max_len_b", "min_len", "lenpen", "unnormalized", "unkpen"),
    *("sampling", "sampling_topk", "sampling_topp", "temperature", "no_seed_provided"),
    *("constraints", "prefix_size", "score_reference", "sacrebleu"),
    *("print_alignment", "print_step", "retain_iter_history"),
    *("iter_decode_eos_penalty", "iter_decode_max_iter", "iter_decode_force_max_iter"),
    *("iter_decode_with_beam", "iter_decode_with_external_reranker"),
}
_STILL_MEANT_WHEN_SCORING = {
    *("beam", "lenpen", "unnormalized", "no_seed_provided", "score_reference", "sacrebleu"),
    *("print_alignment", "iter_decode_with_external_reranker"),
}


def complete(args: Any) -> GenerationConfig:
    """--eval-bleu-args and the hub give only some of the flags."""
    names = {item.name for item in dataclasses.fields(GenerationConfig)}
    given = dict(args) if hasattr(args, "keys") else vars(args)
    if unknown := sorted(given.keys() - names):
        raise LevtError(f"'{unknown[0]}' is not a generation setting; check its spelling.")
    return GenerationConfig(
        **{name: getattr(value, "value", value) for name, value in given.items()}
    )


def decode_options(args: GenerationConfig, task: Any) -> DecodeOptions:
    """`task` is the task's config."""
    _refuse_what_has_no_effect(args, task)
    sampling = Sampling(
        top_k=max(args.sampling_topk, 0),
        top_p=1.0 if args.sampling_topp < 0 else args.sampling_topp,
        temperature=args.temperature,
    )
    return DecodeOptions(
        max_iterations=args.iter_decode_max_iter,
        force_max_iterations=args.iter_decode_force_max_iter,
        max_length_a=args.max_len_a,
        max_length_b=args.max_len_b,
        min_length=args.min_len,
        eos_penalty=args.iter_decode_eos_penalty,
        unk_penalty=args.unkpen,
        length_penalty=0.0 if args.unnormalized else args.lenpen,
        rules=PAPER_RULES if task.paper_decoding else Rules(),
        edit_threshold=task.edit_threshold,
        candidates=args.nbest if args.sampling else args.iter_decode_with_beam,
        sampling=sampling if args.sampling else None,
        soft_terms=task.soft_terms,
        unordered_terms=args.constraints == "unordered",
        term_orders=task.max_term_orders,
        history=args.retain_iter_history,
        attention=bool(args.print_alignment),
        int8=task.int8,
        plain=task.plain_decoder,
    )


def refuse_edit_flags(args: Any, task: Any) -> None:
    """For an autoregressive model, which fairseq's own search decodes."""
    edit_only = ("iter_decode", "retain_iter", "print_step")
    names = [name for name in changed(args, GenerationConfig) if name.startswith(edit_only)]
    names += changed(task, DecodingFlags) + ["draft_lang"] * bool(task.draft_lang)
    if names:
        raise LevtError(f"{as_flag(names[0])} needs an edit model; drop it or use a levt_* model.")


def _refuse_what_has_no_effect(args: GenerationConfig, task: Any) -> None:
    given = changed(args, GenerationConfig)
    for name in given:
        if name not in _HONOURED:
            raise LevtError(f"{as_flag(name)} does not apply to an edit model; drop it.")
    given += changed(task, DecodingFlags) + ["draft_lang"] * bool(task.draft_lang)
    for names, met, need in [
        (("sampling_topk", "sampling_topp", "temperature"), args.sampling, "--sampling"),
        (("edit_threshold",), task.draft_lang, "--draft-lang"),
        (("soft_terms",), args.constraints or task.glossary, "--constraints or --glossary"),
        (("max_term_orders",), args.constraints == "unordered", "--constraints unordered"),
        (("iter_decode_with_beam",), not args.sampling, "a search without --sampling"),
        (("lenpen",), not args.unnormalized, "scores without --unnormalized"),
        (
            ("nbest",),
            args.sampling or args.nbest <= args.iter_decode_with_beam,
            f"--iter-decode-with-beam {args.nbest} or more",
        ),
        (
            tuple(set(given) - _STILL_MEANT_WHEN_SCORING),
            not args.score_reference,
            "decoding, which --score-reference skips",
        ),
    ]:
        for name in sorted(set(names) & set(given)):
            if not met:
                raise LevtError(f"{as_flag(name)} needs {need}; change one of the two flags.")
