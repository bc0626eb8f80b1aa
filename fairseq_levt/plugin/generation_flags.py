"""Turns the flags of fairseq's commands into decoding options, and refuses those without effect."""

import argparse
import dataclasses
import logging
from pathlib import Path
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.dataclass.configs import GenerationConfig
from omegaconf import OmegaConf

from fairseq_levt.decoding.declaration import Option
from fairseq_levt.decoding.options import (
    DECODING_OPTIONS,
    DRAFTS,
    TERMS,
    DecodeOptions,
    Sampling,
    Settings,
)
from fairseq_levt.decoding.options.levenshtein import SCORER
from fairseq_levt.errors import LevtError, as_flag
from fairseq_levt.plugin.flags import changed, flag
from fairseq_levt.translation.pipeline.resources import ALL_OPTIONS

logger = logging.getLogger(__name__)

# The parser's defaults for some of fairseq's flags. They mean "not given", so that a model's stored
# value applies unless the user gives one. Checkpoints hold these numbers, so they cannot change.
_NO_NUMBER = -1e30
NOT_GIVEN = {
    "iter_decode_max_iter": -1,
    "iter_decode_with_beam": -1,
    "iter_decode_eos_penalty": _NO_NUMBER,
}

_FAIRSEQ_FLAGS = {field.name for field in dataclasses.fields(GenerationConfig)}
_TASK_OPTIONS = [each for each in ALL_OPTIONS.values() if each.fairseq not in _FAIRSEQ_FLAGS]
# A checkpoint that a later fairseq wrote holds these flags, and the hub interface passes them on.
_ONLY_IN_LATER_FAIRSEQ = {"beam_mt", "lenpen_mt", "max_len_a_mt", "max_len_b_mt"}

# The generation flags that have an effect although no option is declared for them.
_FOR_ALL_MODELS = {
    *("beam", "unnormalized", "sacrebleu", "print_step"),
    *("sampling_topk", "sampling_topp", "temperature", "no_seed_provided"),
}
_FOR_EDIT_MODELS = {
    *("constraints", "prefix_size", "score_reference", "iter_decode_with_external_reranker"),
}
_FOR_BEAM_SEARCH = {
    *("no_repeat_ngram_size", "diverse_beam_groups", "diverse_beam_strength", "diversity_rate"),
}
_FOR_SCORING = {
    *("beam", "lenpen", "unnormalized", "no_seed_provided", "score_reference", "sacrebleu"),
    *("print_alignment", "iter_decode_with_external_reranker"),
}


def _as_field(option: Option) -> tuple[str, Any, Any]:
    """Return the name, the type and the field with which fairseq's parser gets an option."""
    description = option.description.replace("%", "%%")
    if option.type is bool:
        return option.fairseq, bool, flag(False, description)
    kind = str if option.type is Path else option.type
    return option.fairseq, Optional[kind], flag(None, description)


_NEGATIONS = {f"no_{o.fairseq}": o for o in _TASK_OPTIONS if o.is_negatable}
# The flags that the task adds: one for each option that fairseq has no flag for.
DecodingFlags: Any = dataclasses.make_dataclass(
    "DecodingFlags",
    [
        *map(_as_field, _TASK_OPTIONS),
        *((name, bool, flag(False, f"turn off {o.flag}")) for name, o in _NEGATIONS.items()),
        ("shortlist", Optional[str], flag(None, "use the shortlist of this exported model")),
    ],
    bases=(FairseqDataclass,),
)
DecodingFlags.__module__ = __name__  # so that pickle finds the class


def complete(args: Any, task_cfg: Any) -> tuple[GenerationConfig, argparse.Namespace]:
    """Fill in the flags that --eval-bleu-args or a call of the hub interface leave out.

    Returns:
        fairseq's generation flags, and the task's decoding flags, of which `args` may replace any.
    """
    given = dict(args) if hasattr(args, "keys") else dict(vars(args))
    names = ["draft_lang", *(field.name for field in dataclasses.fields(DecodingFlags))]
    own = {name: getattr(task_cfg, name, None) for name in names}
    for name in given.keys() & own.keys() - _FAIRSEQ_FLAGS:
        value = given.pop(name)
        own[name] = OmegaConf.to_container(value) if OmegaConf.is_config(value) else value
        if f"no_{name}" in _NEGATIONS:
            own[f"no_{name}"] = value is False
    if unknown := sorted(given.keys() - _FAIRSEQ_FLAGS - _ONLY_IN_LATER_FAIRSEQ):
        raise LevtError(f"'{unknown[0]}' is not a generation setting; check its spelling.")
    values = {k: getattr(v, "value", v) for k, v in given.items() if k in _FAIRSEQ_FLAGS}
    return GenerationConfig(**NOT_GIVEN | values), argparse.Namespace(**own)


def uses_beam_search(kind: type[DecodeOptions]) -> bool:
    """Tell whether a family decodes with fairseq's own beam search."""
    return hasattr(kind, "search_flags")


def decode_options(
    kind: type[DecodeOptions],
    args: GenerationConfig,
    task_cfg: Any,
    stored: Settings,
    *,
    source_is_draft: bool,
    is_ensemble: bool,
) -> DecodeOptions:
    """Build a family's `kind` of options from the flags and the model's `stored` settings."""
    given = _given_settings(args, task_cfg)
    if "max_length_b" in stored and args.max_len_b == GenerationConfig.max_len_b:
        del given["max_length_b"]  # fairseq's own models read this flag, so it keeps its default.
    beam_size = {**stored, **given}.get("beam_size", 1)
    _refuse_idle_flags(args, task_cfg, beam_size, beam_search=uses_beam_search(kind))
    options = kind.from_settings(given, stored)
    chosen = {name: value for name, value in given.items() if value != ALL_OPTIONS[name].default}
    if not (task_cfg.draft_lang or task_cfg.memory or source_is_draft):
        DECODING_OPTIONS.refuse_if_needing(DRAFTS, chosen, "--draft-lang or --memory")
    if not (args.constraints or task_cfg.glossary):
        DECODING_OPTIONS.refuse_if_needing(TERMS, chosen, "--constraints or --glossary")
    if is_ensemble and chosen.get("scorer_weight") != 0:
        DECODING_OPTIONS.refuse_if_needing(SCORER, chosen, "one model with a scorer")
    for warning in options.idle_warnings(given):
        logger.warning(warning)
    search_flags: dict[str, Any] = {"search_flags": args} if uses_beam_search(kind) else {}
    return dataclasses.replace(options, **search_flags)


def refuse_edit_flags(args: GenerationConfig, task_cfg: Any) -> None:
    """Refuse the flags that an autoregressive model, such as a teacher, would ignore."""
    edit_only = ("iter_decode", "retain_iter", "print_step")
    names = [name for name in _changed_generation_flags(args) if name.startswith(edit_only)]
    names += changed_task_flags(task_cfg) + ["draft_lang"] * bool(task_cfg.draft_lang)
    if names:
        raise LevtError(f"{as_flag(names[0])} needs an edit model; drop it or use a levt_* model.")


def changed_task_flags(task_cfg: Any) -> list[str]:
    """Return the names of the task's decoding flags that differ from their defaults."""
    values = ((option, _value_of(option, task_cfg)) for option in _TASK_OPTIONS)
    names = [option.fairseq for option, value in values if value not in (None, option.default)]
    return names + [name for name in (*_NEGATIONS, "shortlist") if getattr(task_cfg, name, False)]


def _changed_generation_flags(args: GenerationConfig) -> list[str]:
    names = changed(args, GenerationConfig)
    return [n for n in names if n not in NOT_GIVEN or getattr(args, n) != NOT_GIVEN[n]]


def _value_of(option: Option, flags: Any) -> Any:
    """Return the value of an option's flag, or None if the flag was not given."""
    value = getattr(flags, option.fairseq, None)
    # In a checkpoint's task flags, --edit-threshold may be stored as _NO_NUMBER too.
    is_unset = value is False or value == NOT_GIVEN.get(option.fairseq, _NO_NUMBER)
    return None if is_unset else value


def _given_settings(args: GenerationConfig, task_cfg: Any) -> dict[str, Any]:
    """Read each option from its flag, and then apply the flags that stand for other options."""
    given = {}
    for name, option in DECODING_OPTIONS.items():
        value = _value_of(option, args if option.fairseq in _FAIRSEQ_FLAGS else task_cfg)
        # Giving the default matters only if the model can store another value.
        if value is not None and (option.storable or value != option.default):
            given[name] = bool(value) if option.type is bool else value
    given |= {o.name: False for name, o in _NEGATIONS.items() if getattr(task_cfg, name, False)}
    if args.unnormalized:
        given["length_penalty"] = 0.0
    if args.constraints:
        given.setdefault("unordered_terms", args.constraints == "unordered")
    if args.sampling:
        given["beam_size"] = args.nbest
        given["sampling"] = Sampling(
            top_k=max(args.sampling_topk, 0),
            top_p=1.0 if args.sampling_topp < 0 else args.sampling_topp,
            temperature=args.temperature,
        )
    return given


def _refuse_idle_flags(
    args: GenerationConfig, task_cfg: Any, beam_size: int, *, beam_search: bool
) -> None:
    """Refuse those of fairseq's own flags that the model ignores, or that cancel each other."""
    used = _FOR_ALL_MODELS | {option.fairseq for option in DECODING_OPTIONS.values()}
    if beam_search:
        used = (used | _FOR_BEAM_SEARCH) - {"iter_decode_with_beam"}  # It takes --beam instead.
    else:
        used |= _FOR_EDIT_MODELS
    given = set(_changed_generation_flags(args))
    if unused := sorted(given - used):
        raise LevtError(f"{as_flag(unused[0])} does not apply to this model; drop it.")
    given.update(changed_task_flags(task_cfg), ["draft_lang"] * bool(task_cfg.draft_lang))
    has_candidates = beam_search or args.sampling or args.nbest <= beam_size
    for names, is_met, need in [
        ({"sampling_topk", "sampling_topp", "temperature"}, args.sampling, "--sampling"),
        ({"iter_decode_with_beam"}, not args.sampling, "a search without --sampling"),
        ({"lenpen"}, not args.unnormalized, "scores without --unnormalized"),
        ({"nbest"}, has_candidates, f"--iter-decode-with-beam {args.nbest} or more"),
        (given - _FOR_SCORING, not args.score_reference, "decoding, which --score-reference skips"),
    ]:
        if not is_met and (idle := sorted(names & given)):
            raise LevtError(f"{as_flag(idle[0])} needs {need}; change one of the two flags.")
