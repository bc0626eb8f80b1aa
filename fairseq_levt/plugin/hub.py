"""fairseq's hub interface, with the package's decoding options and its handling of text."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from fairseq.dataclass.configs import FairseqConfig
from fairseq.dataclass.utils import overwrite_args_by_name
from fairseq.hub_utils import GeneratorHubInterface
from omegaconf import OmegaConf
from torch import Tensor

from fairseq_levt.decoding.backend import Backend
from fairseq_levt.errors import LevtError
from fairseq_levt.plugin import generation_flags
from fairseq_levt.plugin.exported import find_exported, load_models
from fairseq_levt.plugin.task import LevtTask, LevtTaskConfig
from fairseq_levt.translation.pipeline.resources import ALL_OPTIONS

# Each option's name in fairseq's commands, by that name and by its keyword in `load`.
_FLAGS = {
    name: option.fairseq
    for option in ALL_OPTIONS.values()
    for name in (option.fairseq, option.keyword)
    if name
} | {"beam": "beam"}
_OF_LOADING = ("checkpoint_file", "data_name_or_path", "user_dir", "generation_args")


class LevtHubInterface(GeneratorHubInterface):  # type: ignore[misc]
    """Translates and scores text. Its `options` apply to every call that does not replace them."""

    def __init__(self, cfg: Any, task: Any, models: Sequence[Any], options: dict[str, Any]) -> None:
        super().__init__(cfg, task, models)
        self.options, self.tokenizer = _as_flags(options), task.build_tokenizer(cfg.tokenizer)
        self.bpe = task.encoders["bpe"] = task.build_bpe(cfg.bpe) or task.prepared_tokenizer

    def sample(self, sentences: Any, beam: int | None = None, *args: Any, **kwargs: Any) -> Any:
        """Translate a sentence or a list of them. Without a `beam`, the model's own is used."""
        return super().sample(sentences, beam, *args, **kwargs)

    translate = sample  # In fairseq, the two differ only in their default beam.

    def generate(self, tokens: Any, beam: int | None = None, *args: Any, **kwargs: Any) -> Any:
        """Return the hypotheses of encoded sentences, as fairseq does."""
        if isinstance(tokens, Tensor) and tokens.dim() == 1:
            return self.generate([tokens], beam, *args, **kwargs)[0]
        flags = self.options | _as_flags(kwargs | {"beam": beam})
        beam = flags.pop("beam", None)
        kind = self.models[0].family.options
        if beam and not (generation_flags.uses_beam_search(kind) or flags.get("sampling")):
            flags.setdefault("iter_decode_with_beam", beam)
        return super().generate(tokens, beam or self.cfg.generation.beam, *args, **flags)

    def score(self, sentences: Any, translations: Any = None, **options: Any) -> Any:
        """Score a translation of each sentence, as `fairseq-generate --score-reference` does."""
        if translations is None or isinstance(translations, bool):
            raise LevtError("A translation model scores pairs; call score(sources, translations).")
        if isinstance(sentences, str) and isinstance(translations, str):
            return self.score([sentences], [translations], **options)[0]
        if str in (type(sentences), type(translations)) or len(sentences) != len(translations):
            raise LevtError("Give score one translation for each source.")
        flags = dict(self.cfg.generation) | self.options | _as_flags(options)
        return self.task.build_generator(self.models, flags).score_text(sentences, translations)

    def encode(self, sentence: str) -> Tensor:
        """Tokenise a sentence. The tensor keeps the text, so that no character is lost."""
        tokens: Any = super().encode(sentence)
        tokens.text = sentence if self.bpe else None
        return tokens

    def _build_batches(self, tokens: Sequence[Tensor], *args: Any) -> Iterator[dict[str, Any]]:
        for batch in super()._build_batches(tokens, *args):
            yield batch | {"texts": [getattr(tokens[row], "text", None) for row in batch["id"]]}


def open_hub(
    open_checkpoint: Callable[..., Any], name: str | os.PathLike[str], *args: Any, **kwargs: Any
) -> LevtHubInterface:
    """Open an exported model, or else a checkpoint with fairseq's own `from_pretrained`."""
    options = {key: kwargs.pop(key) for key in list(kwargs) if key in _FLAGS}
    if folder := find_exported(name):
        if args or {"checkpoint_file", "data_name_or_path"} & kwargs.keys():
            raise LevtError(f"{name} is an exported model, which needs no checkpoint and no data.")
        cfg = OmegaConf.structured(FairseqConfig(model=None, task=LevtTaskConfig(data=str(folder))))
        cfg.generation.merge_with(generation_flags.NOT_GIVEN)
        cfg.dataset.max_tokens = Backend.batch_tokens
        overwrite_args_by_name(cfg, kwargs)
        options = kwargs.get("generation_args", {}) | options
        task = LevtTask.setup_task(cfg.task)
        models, _ = load_models([str(folder)], task=task)
    else:
        stock = open_checkpoint(os.fspath(name), *args, **kwargs)
        cfg, task, models = stock.cfg, stock.task, list(stock.models)
    for key in kwargs:
        if key not in _OF_LOADING and not _has_setting(cfg, key):
            raise LevtError(f"'{key}' is not a setting of this model; check its spelling.")
    return LevtHubInterface(cfg, task, models, options)


def _as_flags(options: Mapping[str, Any]) -> dict[str, Any]:
    """Give options fairseq's names, and values that its configuration can hold."""
    return {
        _FLAGS.get(name, name): os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in options.items()
        if value is not None
    }


def _has_setting(cfg: Any, name: str) -> bool:
    """Tell if one of the groups of fairseq's configuration, which may be namespaces, has a key."""
    groups = (each for each in cfg.values() if hasattr(each, "__contains__"))
    return name in cfg or any(name in group for group in groups)
