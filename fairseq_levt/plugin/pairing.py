"""Checks that a run's architecture, checkpoint, criterion and task flags belong together."""

from typing import Any

from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.models.nat import FairseqNATModel

from fairseq_levt.errors import LevtError
from fairseq_levt.plugin.criterion import LevtLoss
from fairseq_levt.plugin.flags import as_flag, changed
from fairseq_levt.plugin.generation_flags import DecodingFlags
from fairseq_levt.plugin.model import ANOTHER_DICTIONARY, LevtModel


def check_architecture(model_cfg: Any) -> None:
    name = getattr(model_cfg, "_name", None) or getattr(model_cfg, "arch", None)
    if issubclass(ARCH_MODEL_REGISTRY.get(name, object), FairseqNATModel):
        raise LevtError(
            f"fairseq's built-in {name} does not work with --task levt; train a levt_* "
            "architecture, or run `fairseq-levt convert` on a levenshtein_transformer checkpoint."
        )


def check_vocabulary(model: Any, weights: dict[str, Any], *_: Any) -> None:
    """Runs before any model loads. Teachers and converted models show only a vocabulary's size."""
    for name, own in model.state_dict().items():
        is_table = name.endswith(("embed_tokens.weight", "embedding.weight"))
        if is_table and len(weights.get(name, own)) != len(own):
            raise LevtError(ANOTHER_DICTIONARY)


def check_training(model: Any, criterion: Any, task_cfg: Any) -> None:
    edits = isinstance(model, LevtModel)
    if edits and not isinstance(criterion, LevtLoss):
        raise LevtError(
            f"{type(criterion).__name__} cannot train a levt_* model; use --criterion levt_loss."
        )
    if not edits and (isinstance(criterion, LevtLoss) or task_cfg.draft_lang):
        raise LevtError(
            f"The levt_* criteria and --draft-lang need an edit model, not {type(model).__name__}; "
            "use --arch levt_base or another size."
        )
    if not task_cfg.eval_bleu and (names := changed(task_cfg, DecodingFlags)):
        raise LevtError(f"{as_flag(names[0])} affects only decoding; drop it or add --eval-bleu.")
    if task_cfg.num_shards > 1:
        raise LevtError("--num-shards is for fairseq-generate; use --distributed-world-size.")
