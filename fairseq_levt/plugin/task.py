"""The `levt` task."""

import atexit
import contextlib
import glob
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

import numpy as np
import torch
from fairseq import utils
from fairseq.data import data_utils
from fairseq.tasks import FairseqTask, register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from omegaconf import II
from torch import Tensor

from fairseq_levt.decoding.cut import CutOutputs
from fairseq_levt.errors import LevtError, SentenceError, as_flag, check_choice
from fairseq_levt.files import prepared
from fairseq_levt.files.tokenizers import find_tokenizer, open_tokenizer
from fairseq_levt.ops.training import fast_kernels
from fairseq_levt.plugin import generation_flags, pairing, patches, segments
from fairseq_levt.plugin.bleu import batch_bleu, log_bleu
from fairseq_levt.plugin.checkpoints.unused_weights import tolerate_unused_weights
from fairseq_levt.plugin.data.augmentation import BatchAugmentation
from fairseq_levt.plugin.data.dataset import EditDataset, load_drafts, load_extra_side
from fairseq_levt.plugin.data.dictionary import TextDictionary
from fairseq_levt.plugin.data.fertility_labels import SUFFIX as FERTILITY
from fairseq_levt.plugin.data.folds import Fold
from fairseq_levt.plugin.flags import changed, flag
from fairseq_levt.plugin.generation_flags import DecodingFlags
from fairseq_levt.plugin.generator import LevtGenerator
from fairseq_levt.plugin.initialisation import initialise_embeddings
from fairseq_levt.plugin.interactive import InteractiveSession
from fairseq_levt.plugin.models.autoregressive import unwrapped
from fairseq_levt.plugin.models.base import FamilyModel
from fairseq_levt.plugin.progress import TimeLeft
from fairseq_levt.text.encoder import TextEncoder
from fairseq_levt.text.pretrained_tokenizer import PretrainedTokenizer
from fairseq_levt.text.tokenizer import Tokenizer
from fairseq_levt.translation.pipeline.planning import Planner

logger = logging.getLogger(__name__)


@dataclass
class LevtTaskConfig(TranslationConfig, DecodingFlags):  # type: ignore[misc]
    draft_lang: Optional[str] = flag(None, "start from the drafts with this suffix, such as mt")
    hold_out: Optional[str] = flag(None, "do not train on this fold, such as 1/4, for `drafts`")
    bleu_tokenizer: Optional[str] = flag(None, "one of sacreBLEU's (the target language's)")
    # fairseq's default, -1, breaks a training set that comes in several parts.
    upsample_primary: int = flag(1, "how often to repeat train beside train1, train2 and so on")
    products: str = flag("float", "int8 trains this package's layers in 8 bits on a CPU with AVX2")
    embedding_init: str = flag("random", "lexical starts the embeddings from counts of the data")
    max_update: int = II("optimization.max_update")
    num_shards: int = II("dataset.num_shards")
    shard_id: int = II("dataset.shard_id")


@register_task("levt", dataclass=LevtTaskConfig)
class LevtTask(TranslationTask):  # type: ignore[misc]
    """Translation and editing. It also serves fairseq's autoregressive models, such as teachers."""

    def __init__(self, cfg: LevtTaskConfig, source: TextDictionary, target: TextDictionary) -> None:
        super().__init__(cfg, source, target)
        self.folder = Path(utils.split_paths(cfg.data)[0])
        tokenizer = find_tokenizer(self.folder)
        self.prepared_tokenizer = (
            open_tokenizer(tokenizer, source.vocabulary) if tokenizer else None
        )
        # A bare --eval-bleu-remove-bpe means subword-nmt's marks, which this data does not have.
        if self.prepared_tokenizer and cfg.eval_bleu_remove_bpe in (None, "@@ ", "subword_nmt"):
            cfg.eval_bleu_remove_bpe = "sentencepiece"
        if cfg.draft_lang == cfg.source_lang and source.digest() != target.digest():
            raise LevtError(
                "The source can serve as a draft only with a joint dictionary; "
                "use `fairseq-levt prepare`, or --joined-dictionary."
            )
        for name in ("num_batch_buckets", "load_alignments"):
            if getattr(cfg, name):
                raise LevtError(f"{as_flag(name)} does not apply to --task levt; drop it.")
        if not 0 <= cfg.shard_id < cfg.num_shards:
            raise LevtError(f"--shard-id is {cfg.shard_id}; give one below --num-shards.")
        self.protection = prepared.read_protection(self.folder)
        self.planner: Planner | None = None  # for fairseq's own models, on masked data
        self.encoders: dict[str, Any] = {"tokenizer": None, "bpe": None}
        self.session: InteractiveSession | None = None
        self.generation: Any = None
        self.models: list[Any] = []
        self.source_is_draft = cfg.draft_lang == cfg.source_lang
        self.longest_source: int | None = None  # in training
        self.decoding: dict[str, Any] = {}  # what `tune --save` stored in the checkpoint
        self.held_out = Fold.parse(cfg.hold_out) if cfg.hold_out else None
        check_choice("--products", cfg.products, ("float", "int8"))
        check_choice("--embedding-init", cfg.embedding_init, ("random", "lexical"))
        is_decoding = patches.running_command() in ("generate", "interactive")
        for name in ("hold_out", "products", "embedding_init"):
            if is_decoding and name in changed(cfg, LevtTaskConfig):
                raise LevtError(f"{as_flag(name)} is for training; drop it.")
        self.time_left: TimeLeft | None = None
        self.cut_outputs = CutOutputs()
        self.augmentation: BatchAugmentation | None = None
        patches.install()
        patches.replace_interactive_reader(self._read_interactively)

    @classmethod
    def add_args(cls, parser: Any) -> None:
        super().add_args(parser)
        patches.install()
        parser.set_defaults(**generation_flags.NOT_GIVEN)

    @classmethod
    def setup_task(cls, cfg: LevtTaskConfig, **kwargs: Any) -> "LevtTask":
        folder = Path(utils.split_paths(cfg.data)[0])
        if not any(folder.glob("dict.*.txt")):
            raise LevtError(f"{folder} has no dictionaries; make it with `fairseq-levt prepare`.")
        if not (cfg.source_lang and cfg.target_lang):
            if None in (pair := data_utils.infer_language_pair(str(folder))):
                raise LevtError(f"{folder} does not show its languages; give them with -s and -t.")
            if cfg.source_lang == pair[1] or cfg.target_lang == pair[0]:
                pair = pair[::-1]
            cfg.source_lang, cfg.target_lang = (
                cfg.source_lang or pair[0],
                cfg.target_lang or pair[1],
            )
        task: LevtTask = super().setup_task(cfg, **kwargs)
        return task

    @classmethod
    def load_dictionary(cls, filename: str) -> TextDictionary:
        if not Path(filename).exists():
            raise LevtError(f"There is no {filename}; check the data folder, -s and -t.")
        dictionary: TextDictionary = TextDictionary.load(filename)
        return dictionary

    def state_dict(self) -> dict[str, Any]:
        """Lets a checkpoint work with a folder that holds only dictionaries."""
        languages = [self.cfg.source_lang, self.cfg.target_lang]
        state = {"languages": languages, "longest_source": self.longest_source}
        model = self.models[0] if self.models else None
        if isinstance(model, FamilyModel) and "edit_threshold" in model.family.options.supported:
            return state | {"decoding": {"edit_threshold": model.family.options.safe_threshold}}
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """What a model that is loaded for decoding remembers of its training."""
        self.longest_source = state_dict.get("longest_source") or self.longest_source
        self.decoding = self.decoding or state_dict.get("decoding", {})  # an ensemble's first
        self.source_is_draft |= bool(state_dict.get("source_is_draft"))

    # Data

    def load_dataset(
        self, split: str, epoch: int = 1, combine: bool = False, **kwargs: Any
    ) -> None:
        folders = utils.split_paths(self.cfg.data)
        folder = folders[(epoch - 1) % len(folders) if split == self.cfg.train_subset else 0]
        for index in Path(folder).glob(f"{glob.escape(split)}*.idx"):
            if prepared.is_memory_mapped(index):
                prepared.line_lengths(index)  # fairseq would stumble over a cut file much later.
        try:
            super().load_dataset(split, epoch, combine)
        except FileNotFoundError:
            raise LevtError(
                f"{self.cfg.data} has no {split} split; prepare one, or name another."
            ) from None
        if split == self.cfg.train_subset:
            longest = int(self.datasets[split].src_sizes.max(initial=1)) - 1
            self.longest_source = max(self.longest_source or 0, longest)
        place = (folder, split, self.cfg, self.tgt_dict, combine)
        drafts = load_drafts(*place) if self.cfg.draft_lang else None
        fertilities = load_extra_side(FERTILITY, *place)
        sides = {"source": self.cfg.source_lang, "target": self.cfg.target_lang}
        sides |= {"draft": self.cfg.draft_lang} if drafts else {}
        suffixes = {
            prepared.UNMASKED + key: prepared.UNMASKED + name for key, name in sides.items()
        }
        suffixes |= {name: name for name in prepared.MATCH_SIDES}
        others = {key: load_extra_side(suffix, *place) for key, suffix in suffixes.items()}
        self.datasets[split] = EditDataset(split, self.datasets[split], drafts, fertilities, others)
        if split == self.cfg.train_subset:
            self.datasets[split].held_out = self.held_out

    def filter_indices_by_size(
        self,
        indices: np.ndarray,
        dataset: Any,
        max_positions: Any = None,
        ignore_invalid_inputs: bool = False,
    ) -> Any:
        if isinstance(dataset, EditDataset) and not ignore_invalid_inputs:
            indices, too_long = dataset.filter_indices_by_size(indices, max_positions)
            if too_long:
                line, sizes = min(too_long) + 1, dataset.size(min(too_long))
                raise LevtError(
                    f"Line {line} of {dataset.name} has {sizes[0] - 1} source and "
                    f"{max(sizes[1] - 1, 0)} target "
                    "tokens, "
                    f"but the limits are {max_positions[0] - 1} and {max_positions[1] - 1}; "
                    "split it, or add --skip-invalid-size-inputs-valid-test."
                )
        return super().filter_indices_by_size(
            indices, dataset, max_positions, ignore_invalid_inputs
        )

    def get_batch_iterator(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if self.cfg.num_shards > 1:  # fairseq-generate takes these flags and forgets them
            kwargs |= {"num_shards": self.cfg.num_shards, "shard_id": self.cfg.shard_id}
        if isinstance(dataset, EditDataset):
            dataset.seed = kwargs.get("seed", 1)
        else:
            kwargs["disable_iterator_cache"] = True  # It would keep every interactive line.
        return super().get_batch_iterator(dataset, *args, **kwargs)

    # Training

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
        model = self.models[-1]  # A criterion may build a teacher.
        criterion = super().build_criterion(cfg, *args, **kwargs)
        pairing.check_training(model, criterion, self.cfg)
        return criterion

    def start_training(self, model: Any) -> None:
        """Set the initial weights. This runs only if there is no checkpoint or model to load."""
        if self.cfg.embedding_init == "lexical":
            self.load_dataset(self.cfg.train_subset, combine=True)
            initialise_embeddings(model, self.datasets[self.cfg.train_subset].pairs)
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
        self.time_left = self.time_left or TimeLeft(self.cfg.max_update)
        self.time_left.log(update_num)
        augmentation = self._augmentation(model)
        taught = augmentation.for_training(sample) if augmentation else sample
        updating = getattr(unwrapped(model), "updating", contextlib.nullcontext)
        with updating(), fast_kernels(self.cfg.products == "int8"):
            return super().train_step(taught, model, criterion, optimizer, update_num, **kwargs)

    def valid_step(self, sample: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        augmentation = self._augmentation(model)
        shown = augmentation.for_validation(sample) if augmentation else sample
        # Its BLEU is that of translating from nothing, so it needs the sample as it was.
        return super().valid_step(shown | {"as_prepared": sample}, model, *args, **kwargs)

    def _inference_with_bleu(self, generator: Any, sample: Any, model: Any) -> Any:
        sample = dict(sample["as_prepared"])
        return batch_bleu(self, self.inference_step(generator, [model], sample), sample)

    def _augmentation(self, model: Any) -> BatchAugmentation | None:
        """For a model that learns terms or matches."""
        config = getattr(getattr(unwrapped(model), "network", None), "config", None)
        if not (config and config.has_factors):
            return None
        training = self.datasets.get(self.cfg.train_subset)
        if not self.augmentation or self.augmentation.training is not training:
            text_encoder = TextEncoder(
                self.tgt_dict.vocabulary, self.prepared_tokenizer, self.cfg.target_lang
            )
            self.augmentation = BatchAugmentation(config, text_encoder, training)
        return self.augmentation

    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
        if isinstance(getattr(self, "sequence_generator", None), LevtGenerator):
            self.sequence_generator.forget_weights()

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        FairseqTask.reduce_metrics(self, logging_outputs, criterion)
        log_bleu(logging_outputs)

    # Decoding

    def build_tokenizer(self, args: Any) -> Any:
        self.encoders["tokenizer"] = super().build_tokenizer(args)
        return self.encoders["tokenizer"]

    def build_bpe(self, args: Any) -> Any:
        ours = getattr(args, "_name", None) == "sentencepiece" and not getattr(
            args, "sentencepiece_enable_sampling", False
        )
        bpe = Tokenizer(Path(args.sentencepiece_model)) if ours else super().build_bpe(args)
        if ours:
            bpe.check_fits(self.src_dict.vocabulary)
        elif isinstance(self.prepared_tokenizer, PretrainedTokenizer):
            if bpe:
                raise LevtError(f"{self.folder} brings its own tokeniser; drop --bpe.")
            bpe = self.prepared_tokenizer
        self.encoders["bpe"] = bpe
        return bpe

    def build_generator(self, models: Any, args: Any, **kwargs: Any) -> Any:
        self.generation = generation_flags.complete(args)
        if not any(isinstance(model, FamilyModel) for model in models):
            generation_flags.refuse_edit_flags(self.generation, self.cfg)
            self.planner = segments.make_planner(self, models) if self.protection else None
            return super().build_generator(models, args, **kwargs)
        if kwargs.get("prefix_allowed_tokens_fn"):
            raise LevtError("prefix_allowed_tokens_fn does not apply to an edit model; drop it.")
        if self.cfg.bleu_tokenizer and patches.running_command() in ("generate", "interactive"):
            raise LevtError("--bleu-tokenizer is for training; here, use --sacrebleu-tokenizer.")
        generator = LevtGenerator(models, self.tgt_dict, self.generation, self)
        options = generator.options
        uses_beam = generation_flags.uses_beam_search(type(options)) or options.sampling
        if hasattr(args, "beam") and not uses_beam:
            logger.info("--beam does not apply to edit models; use --iter-decode-with-beam")
        return generator

    def generate(
        self,
        generator: Any,
        models: Any,
        sample: dict[str, Any],
        prefix_tokens: Tensor | None,
        constraints: Tensor | None,
    ) -> Any:
        results = generator.generate(
            models, sample, prefix_tokens=prefix_tokens, constraints=constraints
        )
        if self.planner and not (self.generation.score_reference or segments.holds_masks(sample)):
            results = segments.restore_spans(results, sample, self.planner)
        segments.show_unmasked(sample)
        return results

    @torch.no_grad()
    def inference_step(
        self,
        generator: Any,
        models: Any,
        sample: dict[str, Any],
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
    ) -> Any:
        if self.session:
            return self.session.translate(
                generator, models, sample["net_input"]["src_tokens"], constraints
            )
        if (
            self.generation
            and self.generation.constraints
            and constraints is None
            and not self.cfg.glossary
        ):
            raise LevtError(
                "--constraints has no terms here; add --glossary, or use fairseq-interactive."
            )
        try:
            results = self.generate(generator, models, sample, prefix_tokens, constraints)
        except SentenceError as error:
            line = int(sample["id"][error.row]) if "id" in sample else error.row
            raise error.at_line(line + 1) from None
        if patches.running_command() in ("generate", "interactive"):
            self.count_cut_outputs((sample["id"] + 1).tolist(), results)
        return results

    def count_cut_outputs(self, lines: list[int], results: list[list[dict[str, Any]]]) -> None:
        for line, hypotheses in zip(lines, results, strict=True):
            if hypotheses and hypotheses[0].get("cut"):
                if not self.cut_outputs.count:  # fairseq has no hook for the end of a run.
                    atexit.register(lambda: logger.warning(self.cut_outputs.warning()))
                self.cut_outputs.add(line)

    def get_interactive_tokens_and_lengths(
        self, lines: list[str], encode_fn: Callable[[str], str]
    ) -> tuple[list[Tensor], list[int]]:
        if not self.session:
            tokens = [self.src_dict.encode(encode_fn(line)) for line in lines]
            return tokens, [len(row) for row in tokens]
        tagged = [self.session.encode(line, encode_fn) for line in lines]
        return tagged, [len(row) - 1 for row in tagged]

    def _read_interactively(self, name: str, buffer_size: int) -> Iterator[list[str]]:
        if self.cfg.num_shards > 1:
            raise LevtError("fairseq-interactive cannot do --num-shards; split the input file.")
        limits = [self.max_positions(), *(model.max_positions() for model in self.models)]
        self.session = InteractiveSession(
            self, self.generation, utils.resolve_max_positions(*limits)
        )
        return self.session.read(name, buffer_size)
