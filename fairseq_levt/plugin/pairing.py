"""Checks that a run's architecture, checkpoint, criterion and task flags belong together."""

import importlib.util
from typing import Any

import torch
from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.models.nat import FairseqNATModel

from fairseq_levt.errors import LevtError, as_flag
from fairseq_levt.plugin.checkpoints.settings import architecture_of
from fairseq_levt.plugin.criteria.base import FamilyCriterion
from fairseq_levt.plugin.criteria.halting import HaltingLoss
from fairseq_levt.plugin.generation_flags import changed_task_flags
from fairseq_levt.plugin.models.base import ANOTHER_DICTIONARY, FamilyModel


def check_command_line(args: Any) -> None:
    """Refuse those of fairseq's flags that would crash or do nothing, before a task is built."""
    if getattr(args, "replace_unk", None):
        raise LevtError(
            "--replace-unk does not apply to --task levt; drop it. "
            "Data from `fairseq-levt prepare` has no unknown words."
        )
    if args.embedding_init == "lexical" and getattr(args, "finetune_from_model", None):
        raise LevtError("--finetune-from-model brings its own embeddings; drop --embedding-init.")
    if getattr(args, "apply_bert_init", False) and args.finetune_from_model:
        raise LevtError("--finetune-from-model brings its own weights; drop --apply-bert-init.")
    flattens_fp16 = args.fp16 and not (args.fp16_no_flatten_grads or args.memory_efficient_fp16)
    trains_on_cpu = hasattr(args, "max_update") and (args.cpu or not torch.cuda.is_available())
    if flattens_fp16 and trains_on_cpu:
        raise LevtError("--fp16 trains only on a GPU; use --bf16, or drop it.")
    for name in ("compile", "no_triton"):
        if getattr(args, name) and trains_on_cpu:
            raise LevtError(f"{as_flag(name)} is for training on a GPU; drop it.")
    has_tensorboard = any(map(importlib.util.find_spec, ("tensorboard", "tensorboardX")))
    if getattr(args, "tensorboard_logdir", None) and not has_tensorboard:
        raise LevtError("--tensorboard-logdir needs TensorBoard; run `pip install tensorboard`.")
    if not issubclass(ARCH_MODEL_REGISTRY.get(getattr(args, "arch", None), object), FamilyModel):
        return
    for flag, given in [
        ("--ddp-backend fully_sharded", args.ddp_backend == "fully_sharded"),
        ("--model-parallel-size", args.model_parallel_size > 1),
        ("--pipeline-model-parallel", args.pipeline_model_parallel),
        ("--quantization-config-path", args.quantization_config_path),
    ]:
        if given:
            raise LevtError(f"{flag} does not apply to --arch {args.arch}; drop it.")


def model_class(model_cfg: Any) -> type:
    """Return the class of the model that a configuration names, or `object` if it is unknown."""
    return ARCH_MODEL_REGISTRY.get(architecture_of(model_cfg), object)


def check_architecture(model_cfg: Any) -> None:
    """Refuse fairseq's own non-autoregressive models, which need their own task."""
    name = architecture_of(model_cfg)
    if issubclass(model_class(model_cfg), FairseqNATModel):
        raise LevtError(
            f"fairseq's built-in {name} does not work with --task levt; train a levt_* "
            "architecture, or run `fairseq-levt convert` on a levenshtein_transformer checkpoint."
        )


def check_weights(model: Any, weights: dict[str, Any], *_: Any) -> None:
    """Refuse `weights` that do not fit the model, before they are loaded into it."""
    _check_vocabulary(model, weights)
    _check_ties(model, weights)


def _check_ties(model: Any, weights: dict[str, Any]) -> None:
    """Refuse two different weights that the model ties, since one would overwrite the other."""
    first_names: dict[int, str] = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        first = first_names.setdefault(id(parameter), name)
        are_stored_apart = first != name and {first, name} <= weights.keys()
        if are_stored_apart and not weights[first].equal(weights[name]):
            raise LevtError(
                f"The checkpoint keeps {first} and {name} apart, but this model ties them; "
                "use the --share-* or --no-share-embeddings flags that it was trained with."
            )


def _check_vocabulary(model: Any, weights: dict[str, Any]) -> None:
    """Compare vocabulary sizes, which is all that teachers and converted models store."""
    for name, own in model.state_dict().items():
        is_table = name.endswith(("embed_tokens.weight", "embedding.weight"))
        if is_table and len(weights.get(name, own)) != len(own):
            raise LevtError(ANOTHER_DICTIONARY)


def _built_in_class(criterion: Any) -> type | None:
    """Return the class of this package that a criterion is, or most directly extends.

    `isinstance` would not do: `levt_reward` extends `levt_loss`, but suits fewer models.
    """
    for kind in type(criterion).__mro__:
        if kind.__module__.startswith("fairseq_levt.plugin"):
            return kind
    return None


def check_training(model: Any, criterion: Any, task_cfg: Any) -> None:
    """Refuse a criterion that does not suit the model, and task flags that training ignores."""
    if isinstance(model, FamilyModel):
        halts = bool(getattr(model, "halting", None))
        names = ("halting_loss",) if halts else model.criteria
        if _built_in_class(criterion) not in [CRITERION_REGISTRY[name] for name in names]:
            policy = " with --halting" * halts
            raise LevtError(
                f"{type(criterion).__name__} cannot train a {model.name}_* model{policy}; "
                f"use --criterion {names[0]}"
                + ", or add --halting to a multipass_* model" * isinstance(criterion, HaltingLoss)
                + "."
            )
        criterion.check_model(model)
    elif isinstance(criterion, FamilyCriterion):
        raise LevtError(
            f"{type(criterion).__name__} cannot train a {type(model).__name__}; "
            f"use --arch {criterion.arch} or another size."
        )
    if task_cfg.draft_lang and not getattr(criterion, "takes_drafts", False):
        raise LevtError(
            "Drafts in training need an edit model that can delete; "
            "drop --draft-lang, or use --arch levt_base or another size."
        )
    if not task_cfg.eval_bleu and (idle := changed_task_flags(task_cfg)):
        raise LevtError(f"{as_flag(idle[0])} affects only decoding; drop it or add --eval-bleu.")
    has_reward = getattr(criterion, "has_reward", False)
    if task_cfg.bleu_tokenizer and (
        task_cfg.eval_tokenized_bleu or not (task_cfg.eval_bleu or has_reward)
    ):
        raise LevtError(
            "--bleu-tokenizer serves a reward, or --eval-bleu on untokenised text; drop it."
        )
    if task_cfg.num_shards > 1:
        raise LevtError("--num-shards is for fairseq-generate; use --distributed-world-size.")
