"""fairseq's generation flags and the task's, to decoding options. None is ignored silently."""

import dataclasses
import logging
from dataclasses import dataclass
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.dataclass.configs import GenerationConfig

from fairseq_levt.decoding.options import PAPER_RULES, DecodeOptions, Rules, Sampling, Settings
from fairseq_levt.errors import LevtError, as_flag
from fairseq_levt.plugin.flags import LEFT_TO_MODEL, changed, flag
from fairseq_levt.translation.pipeline.resources import Resources

logger = logging.getLogger(__name__)


@dataclass
class DecodingFlags(FairseqDataclass):  # type: ignore[misc]
    """A flag sets the option of its own name, unless `decode_options` reads it itself."""

    edit_threshold: float = flag(0.5, "the probability that an edit to a draft must exceed")
    glossary: Optional[str] = flag(None, "source phrases and their terms: a table, or TBX")
    strict_glossary: bool = flag(False, "match no other case or inflection")
    memory: Optional[str] = flag(None, "PO, TMX, XLIFF or TSV; its best match becomes the draft")
    match_threshold: Optional[float] = flag(None, "a match's least similarity (0.6)")
    protect: Optional[str] = flag(None, "further kinds of span to protect, such as tags,fields")
    protect_pattern: Optional[str] = flag(None, "also protect what this regular expression matches")
    soft_terms: bool = flag(False, "put the terms in, but let the model change them")
    max_term_orders: int = flag(24, "how many orders --constraints unordered tries")
    paper_decoding: bool = flag(False, "take each head's likeliest choice, as the paper does")
    int8: bool = flag(False, "decode with int8 weights, on the CPU")
    plain_decoder: bool = flag(False, "decode with the reference implementation, in plain torch")
    blank_penalty: Optional[float] = flag(None, "the higher, the longer a first pass (1)")
    skip_threshold: Optional[float] = flag(
        None, "do not refine a first pass whose every token is likelier than this"
    )
    check_meaning: bool = flag(False, "replace a draft's words that a first pass finds groundless")
    ngram_model: Optional[str] = flag(None, "from `fairseq-levt ngrams`, for a first pass's search")
    ngram_weight: Optional[float] = flag(None, "the n-gram model's weight (0.4)")
    length_bonus: Optional[float] = flag(None, "what each token earns against its cost (2)")
    insertion_decoding: Optional[str] = flag(None, "parallel (where it applies) or sequential")
    fertility_decoding: Optional[str] = flag(None, "argmax, average (the default) or noisy")


# fairseq's default for --iter-decode-max-iter, 10, would cut some families short.
UNSET = -1
# The hub reads generation settings from a checkpoint, which the other fairseq may have written.
_ONLY_IN_LATER_FAIRSEQ = {"beam_mt", "lenpen_mt", "max_len_a_mt", "max_len_b_mt"}
_HONOURED = {
    *("beam", "nbest", "max_len_a", "max_len_b", "min_len", "lenpen", "unnormalized", "unkpen"),
    *("sampling", "sampling_topk", "sampling_topp", "temperature", "no_seed_provided"),
    *("constraints", "prefix_size", "score_reference", "sacrebleu"),
    *("print_alignment", "print_step", "retain_iter_history"),
    *("iter_decode_eos_penalty", "iter_decode_max_iter", "iter_decode_force_max_iter"),
    *("iter_decode_with_beam", "iter_decode_with_external_reranker"),
}
_HONOURED_BY_BEAM_SEARCH = {
    *("beam", "nbest", "max_len_a", "max_len_b", "min_len", "lenpen", "unnormalized", "unkpen"),
    *("sampling", "sampling_topk", "sampling_topp", "temperature", "no_seed_provided", "sacrebleu"),
    *("no_repeat_ngram_size", "diverse_beam_groups", "diverse_beam_strength", "diversity_rate"),
    *("print_step", "retain_iter_history", "iter_decode_max_iter", "iter_decode_force_max_iter"),
}
_STILL_MEANT_WHEN_SCORING = {
    *("beam", "lenpen", "unnormalized", "no_seed_provided", "score_reference", "sacrebleu"),
    *("print_alignment", "iter_decode_with_external_reranker"),
}


def complete(args: Any) -> GenerationConfig:
    """--eval-bleu-args and the hub give only some of the flags."""
    names = {item.name for item in dataclasses.fields(GenerationConfig)}
    given = dict(args) if hasattr(args, "keys") else vars(args)
    given = {k: v for k, v in given.items() if k in names or k not in _ONLY_IN_LATER_FAIRSEQ}
    if unknown := sorted(given.keys() - names):
        raise LevtError(f"'{unknown[0]}' is not a generation setting; check its spelling.")
    given = {"iter_decode_max_iter": UNSET, "iter_decode_eos_penalty": LEFT_TO_MODEL} | given
    return GenerationConfig(
        **{name: getattr(value, "value", value) for name, value in given.items()}
    )


def decode_options(
    kind: type[DecodeOptions],
    args: GenerationConfig,
    task: Any,
    stored: Settings,
    *,
    source_is_draft: bool,
) -> DecodeOptions:
    """A family's `kind` of options: the model's `stored` ones, then fairseq's and the task's."""
    beam_search = "search_flags" in kind.supported
    _refuse_what_has_no_effect(args, task, beam_search, source_is_draft)
    sampling = Sampling(
        top_k=max(args.sampling_topk, 0),
        top_p=1.0 if args.sampling_topp < 0 else args.sampling_topp,
        temperature=args.temperature,
    )
    iterations = args.iter_decode_max_iter
    settings = {
        "max_iterations": LEFT_TO_MODEL if iterations == UNSET else iterations,
        "force_max_iterations": args.iter_decode_force_max_iter,
        "max_length_a": args.max_len_a,
        "max_length_b": args.max_len_b,
        "min_length": args.min_len,
        "eos_penalty": args.iter_decode_eos_penalty,
        "edit_threshold": task.edit_threshold,
        "unk_penalty": args.unkpen,
        "length_penalty": 0.0 if args.unnormalized else args.lenpen,
        "rules": PAPER_RULES if task.paper_decoding else Rules(),
        "candidates": args.nbest if args.sampling else args.iter_decode_with_beam,
        "nbest": args.nbest,
        "sampling": sampling if args.sampling else None,
        "unordered_terms": args.constraints == "unordered",
        "term_orders": task.max_term_orders,
        "history": args.retain_iter_history,
        "attention": bool(args.print_alignment),
        "plain": task.plain_decoder,
    }
    read_above = ["max_term_orders", "paper_decoding", "plain_decoder"]
    read_above += [item.name for item in dataclasses.fields(Resources)]
    settings |= {
        name: getattr(task, name) for name in changed(task, DecodingFlags) if name not in read_above
    }
    given = {name: value for name, value in settings.items() if value != LEFT_TO_MODEL}
    options = kind.from_settings(
        dict(stored) | given | ({"search_flags": args} if beam_search else {})
    )
    for warning in options.idle_warnings(given):
        logger.warning(warning)
    return options


def refuse_edit_flags(args: Any, task: Any) -> None:
    """For an autoregressive model, which fairseq's own search decodes."""
    edit_only = ("iter_decode", "retain_iter", "print_step")
    names = [name for name in _given(args) if name.startswith(edit_only)]
    names += changed(task, DecodingFlags) + ["draft_lang"] * bool(task.draft_lang)
    if names:
        raise LevtError(f"{as_flag(names[0])} needs an edit model; drop it or use a levt_* model.")


def _given(args: GenerationConfig) -> list[str]:
    unset = args.iter_decode_max_iter == UNSET
    names = changed(args, GenerationConfig)
    return [name for name in names if not (unset and name == "iter_decode_max_iter")]


def _refuse_what_has_no_effect(
    args: GenerationConfig, task: Any, beam_search: bool, source_is_draft: bool
) -> None:
    given = _given(args)
    for name in given:
        if name not in (_HONOURED_BY_BEAM_SEARCH if beam_search else _HONOURED):
            raise LevtError(f"{as_flag(name)} does not apply to this model; drop it.")
    given += changed(task, DecodingFlags) + ["draft_lang"] * bool(task.draft_lang)
    for names, met, need in [
        (("sampling_topk", "sampling_topp", "temperature"), args.sampling, "--sampling"),
        (
            ("edit_threshold", "check_meaning"),
            task.draft_lang or task.memory or source_is_draft,
            "--draft-lang or --memory",
        ),
        (("soft_terms",), args.constraints or task.glossary, "--constraints or --glossary"),
        (("max_term_orders",), args.constraints == "unordered", "--constraints unordered"),
        (("iter_decode_with_beam",), not args.sampling, "a search without --sampling"),
        (("ngram_model",), args.iter_decode_with_beam > 1, "--iter-decode-with-beam 2 or more"),
        (("ngram_weight", "length_bonus"), getattr(task, "ngram_model", None), "--ngram-model"),
        (("lenpen",), not args.unnormalized, "scores without --unnormalized"),
        (
            ("nbest",),
            beam_search or args.sampling or args.nbest <= args.iter_decode_with_beam,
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
