"""The `levt` task: its flags, what it stores in a checkpoint, and its training steps.

It inherits the loading of data from task_data.py, and decoding from task_decoding.py.
"""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any, Optional

import torch
from fairseq.tasks import FairseqTask, register_task
from fairseq.tasks.translation import TranslationConfig
from omegaconf import II

from fairseq_levt.errors import LevtError, as_flag, check_choice
from fairseq_levt.files.tokenizers import find_tokenizer
from fairseq_levt.models.config import NetworkConfig
from fairseq_levt.models.layers.transformer import compile_layers
from fairseq_levt.ops.training import fast_kernels
from fairseq_levt.plugin import generation_flags, pairing, patches
from fairseq_levt.plugin.bleu import batch_bleu, log_bleu
from fairseq_levt.plugin.checkpoints.unused_weights import tolerate_unused_weights
from fairseq_levt.plugin.data.augmentation import BatchAugmentation, with_real_matches
from fairseq_levt.plugin.data.dictionary import TextDictionary
from fairseq_levt.plugin.flags import changed, flag
from fairseq_levt.plugin.generation_flags import DecodingFlags
from fairseq_levt.plugin.generator import LevtGenerator
from fairseq_levt.plugin.initialisation import initialise_embeddings
from fairseq_levt.plugin.int8_layers import int8_layers
from fairseq_levt.plugin.models.autoregressive import unwrapped
from fairseq_levt.plugin.models.base import FamilyModel
from fairseq_levt.plugin.progress import TimeLeft, warn_of_idle_parameters
from fairseq_levt.plugin.task_decoding import DecodingTask


@dataclass
class LevtTaskConfig(TranslationConfig, DecodingFlags):  # type: ignore[misc]
    draft_lang: Optional[str] = flag(None, "start from the drafts with this suffix, such as mt")
    hold_out: Optional[str] = flag(None, "do not train on this fold, such as 1/4, for `drafts`")
    bleu_tokenizer: Optional[str] = flag(None, "a sacreBLEU tokeniser (default: by the language)")
    # fairseq's default, -1, breaks a training set that comes in several parts.
    upsample_primary: int = flag(1, "how often to repeat train beside train1, train2 and so on")
    products: str = flag("float", "int8 trains the layers in 8 bits on a CPU with AVX2")
    no_triton: bool = flag(False, "train with torch's attention and cross-entropy on a GPU")
    compile: bool = flag(False, "train the layers through torch.compile, on a GPU")
    embedding_init: str = flag("random", "lexical starts the embeddings from counts of the data")
    max_update: int = II("optimization.max_update")
    num_shards: int = II("dataset.num_shards")
    shard_id: int = II("dataset.shard_id")


@register_task("levt", dataclass=LevtTaskConfig)
class LevtTask(DecodingTask):
    """The task for translating and editing. It also runs fairseq's autoregressive models."""

    def __init__(self, cfg: LevtTaskConfig, source: TextDictionary, target: TextDictionary) -> None:
        super().__init__(cfg, source, target)
        # A bare --eval-bleu-remove-bpe means subword-nmt's marks, which this data does not have.
        if self.prepared_tokenizer and cfg.eval_bleu_remove_bpe in (None, "@@ ", "subword_nmt"):
            cfg.eval_bleu_remove_bpe = "sentencepiece"
        check_choice("--products", cfg.products, ("float", "int8"))
        check_choice("--embedding-init", cfg.embedding_init, ("random", "lexical"))
        is_decoding = patches.running_command() in ("generate", "interactive")
        for name in ("hold_out", "products", "no_triton", "compile", "embedding_init"):
            if is_decoding and name in changed(cfg, LevtTaskConfig):
                raise LevtError(f"{as_flag(name)} is for training; drop it.")
        self.time_left: TimeLeft | None = None
        self.augmented_for: NetworkConfig | None = None  # of a model that learns terms or matches
        self.augmentation: BatchAugmentation | None = None
        patches.install()

    @classmethod
    def add_args(cls, parser: Any) -> None:
        super().add_args(parser)
        patches.install()
        parser.set_defaults(**generation_flags.NOT_GIVEN)

    def state_dict(self) -> dict[str, Any]:
        """Return what a checkpoint stores, so that decoding needs no data but the dictionaries."""
        languages = [self.cfg.source_lang, self.cfg.target_lang]
        state = {"languages": languages, "longest_source": self.longest_source}
        model = self.models[0] if self.models else None
        if isinstance(model, FamilyModel) and "edit_threshold" in model.family.options.supported:
            decoding = {"edit_threshold": model.family.options.safe_threshold}
            if self.source_is_draft and "word_by_word" in model.family.options.supported:
                decoding["word_by_word"] = True
            return state | {"decoding": decoding}
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore what `state_dict` and `tune --save` have stored."""
        self.longest_source = state_dict.get("longest_source") or self.longest_source
        # An ensemble uses the settings of its first model that has any.
        self.decoding = self.decoding or state_dict.get("decoding", {})
        self.source_is_draft |= bool(state_dict.get("source_is_draft"))

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        pairing.check_architecture(cfg)
        if issubclass(kind := pairing.model_class(cfg), FamilyModel):
            kind.adopt_data(cfg, self)
        model = super().build_model(cfg, from_checkpoint)
        model.register_load_state_dict_pre_hook(pairing.check_weights)
        tolerate_unused_weights(model)
        self.models.append(model)
        return model

    def build_criterion(self, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        model = self.models[-1]  # Read it first, because a criterion may build a teacher.
        criterion = super().build_criterion(cfg, *args, **kwargs)
        pairing.check_training(model, criterion, self.cfg)
        if self.cfg.compile:
            compile_layers(model)
        config = getattr(getattr(model, "network", None), "config", None)
        self.augmented_for = config if config and config.has_factors else None
        return criterion

    def load_dataset(
        self, split: str, epoch: int = 1, combine: bool = False, **kwargs: Any
    ) -> None:
        """Load a split. If it trains a model for terms or matches, its batches get those."""
        config = self.augmented_for if split == self.cfg.train_subset else None
        if config and not self.augmentation:
            # The first folder serves all epochs, also in a run that resumes at a later one.
            super().load_dataset(split, 1, combine=True)
            target = self.tgt_dict.vocabulary, find_tokenizer(self.folder), self.cfg.target_lang
            self.augmentation = BatchAugmentation(config, self.datasets[split], *target)
        super().load_dataset(split, epoch, combine, **kwargs)
        if config:
            self.datasets[split].augment_with(self.augmentation)

    def start_training(self, model: Any) -> None:
        """Set the initial weights. This runs only if there is no checkpoint or model to load."""
        if self.cfg.embedding_init == "lexical":
            self.load_dataset(self.cfg.train_subset, combine=True)
            initialise_embeddings(model, self.datasets[self.cfg.train_subset])
        if isinstance(model, FamilyModel):
            model.start_training()

    def train_step(
        self,
        sample: Any,
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        **kwargs: Any,
    ) -> Any:
        is_first = self.time_left is None
        self.time_left = self.time_left or TimeLeft(self.cfg.max_update)
        self.time_left.log(update_num)
        augmented = sample | sample.get("augmented", {})
        updating = getattr(unwrapped(model), "updating", contextlib.nullcontext)
        is_int8 = self.cfg.products == "int8"
        if is_int8 and not isinstance(unwrapped(model), FamilyModel):
            updating = functools.partial(int8_layers, model)
        with updating(), fast_kernels(int8=is_int8, triton=not self.cfg.no_triton):
            step = super().train_step(augmented, model, criterion, optimizer, update_num, **kwargs)
        if is_first:
            warn_of_idle_parameters(unwrapped(model), criterion)
        return step

    def valid_step(self, sample: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        augmented = sample
        if self.augmented_for and self.augmented_for.learns_matches:
            augmented = sample | with_real_matches(
                sample, self.augmented_for, self.tgt_dict.vocabulary
            )
        # Validation BLEU is measured without terms or matches, so it needs the original sample.
        with (
            torch.compiler.set_stance("force_eager")
            if self.cfg.compile
            else contextlib.nullcontext()
        ):
            return super().valid_step(augmented | {"as_prepared": sample}, model, *args, **kwargs)

    def _inference_with_bleu(self, generator: Any, sample: Any, model: Any) -> Any:
        sample = dict(sample["as_prepared"])
        return batch_bleu(self, self.inference_step(generator, [model], sample), sample)

    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
        if isinstance(getattr(self, "sequence_generator", None), LevtGenerator):
            self.sequence_generator.forget_weights()

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        FairseqTask.reduce_metrics(self, logging_outputs, criterion)
        log_bleu(logging_outputs)
