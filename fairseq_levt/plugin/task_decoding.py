"""The part of the `levt` task that fairseq-generate, fairseq-interactive and the hub call."""

import atexit
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq import utils
from omegaconf import DictConfig
from torch import Tensor

from fairseq_levt.decoding.notices import Notices
from fairseq_levt.errors import LevtError, SentenceError
from fairseq_levt.plugin import exported, generation_flags, patches, segments
from fairseq_levt.plugin.data.dictionary import TextDictionary
from fairseq_levt.plugin.generator import LevtGenerator
from fairseq_levt.plugin.interactive import InteractiveSession
from fairseq_levt.plugin.models.base import FamilyModel
from fairseq_levt.plugin.task_data import DataTask
from fairseq_levt.text.subwords.pretrained_tokenizer import PretrainedTokenizer
from fairseq_levt.text.subwords.tokenizer import Tokenizer
from fairseq_levt.translation.pipeline.preprocessing import Preprocessor

logger = logging.getLogger(__name__)


class DecodingTask(DataTask):
    """Builds the tokenisers and the generator, and decodes batches with them."""

    def __init__(self, cfg: Any, source: TextDictionary, target: TextDictionary) -> None:
        super().__init__(cfg, source, target)
        self.models: list[Any] = []  # all that `build_model` has made
        self.decoding: dict[str, Any] = {}  # the options that the checkpoint stores
        self.generation: Any = None  # fairseq's generation flags
        self.flags: Any = cfg  # the task's own decoding flags, which one call may replace
        self.encoders: dict[str, Any] = {"tokenizer": None, "bpe": None}
        self.data_is_model = False  # the data folder is an exported model
        self.joins_pieces = False  # the command has --post-process
        self.preprocessor: Preprocessor | None = None  # for fairseq's own models, on masked data
        self.session: InteractiveSession | None = None
        self.notices = Notices()
        patches.replace_interactive_reader(self._read_interactively)

    @classmethod
    def setup_task(cls, cfg: Any, **kwargs: Any) -> Any:
        if folder := exported.find_exported(Path(cfg.data)):
            return exported.task_for_model(cls, cfg, folder)
        return super().setup_task(cfg, **kwargs)

    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        if self.data_is_model:
            raise LevtError(
                f"{self.folder} is a model, and has no {split} split; prepare your text with "
                "`fairseq-levt prepare --vocab-from` this model, or use fairseq-interactive."
            )
        super().load_dataset(split, *args, **kwargs)

    def filter_indices_by_size(self, indices: np.ndarray, *args: Any, **kwargs: Any) -> Any:
        """Keep this shard's sentences. fairseq-generate accepts --num-shards, but ignores it."""
        kept = super().filter_indices_by_size(indices, *args, **kwargs)
        if self.cfg.num_shards > max(len(kept), 1):
            raise LevtError(f"--num-shards exceeds the {len(kept)} sentences; give fewer.")
        return kept[self.cfg.shard_id :: self.cfg.num_shards]

    def build_tokenizer(self, args: Any) -> Any:
        self.encoders["tokenizer"] = super().build_tokenizer(args)
        return self.encoders["tokenizer"]

    def build_bpe(self, args: Any) -> Any:
        """Use this package's SentencePiece wrapper, or a pretrained model's own tokeniser."""
        samples = getattr(args, "sentencepiece_enable_sampling", False)
        bpe: Any
        if getattr(args, "_name", None) == "sentencepiece" and not samples:
            bpe = Tokenizer(Path(args.sentencepiece_model))
            bpe.check_fits(self.src_dict.vocabulary)
        elif isinstance(self.prepared_tokenizer, PretrainedTokenizer):
            if super().build_bpe(args):
                raise LevtError(f"{self.folder} brings its own tokeniser; drop --bpe.")
            bpe = self.prepared_tokenizer
        else:
            default = self.prepared_tokenizer if self.data_is_model else None
            bpe = super().build_bpe(args) or default
        self.encoders["bpe"] = bpe
        return bpe

    def build_generator(self, models: Any, args: Any, **kwargs: Any) -> Any:
        """Return a `LevtGenerator` for edit models, and fairseq's beam search for others."""
        self.generation, self.flags = generation_flags.complete(args, self.cfg)
        command: Any = args._get_root() if isinstance(args, DictConfig) else {}
        self.joins_pieces = bool(command.get("common_eval", {}).get("post_process"))
        if not any(isinstance(model, FamilyModel) for model in models):
            generation_flags.refuse_edit_flags(self.generation, self.flags)
            if self.protection:
                self.preprocessor = segments.make_preprocessor(self, self.flags, models)
            return super().build_generator(models, args, **kwargs)
        if kwargs.get("prefix_allowed_tokens_fn"):
            raise LevtError("prefix_allowed_tokens_fn does not apply to an edit model; drop it.")
        if self.cfg.bleu_tokenizer and patches.running_command() in ("generate", "interactive"):
            raise LevtError("--bleu-tokenizer is for training; here, use --sacrebleu-tokenizer.")
        generator = LevtGenerator(models, self.tgt_dict, self.generation, self.flags, self)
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
        """Decode one batch, and restore its protected spans if the generator does not."""
        results = generator.generate(
            models, sample, prefix_tokens=prefix_tokens, constraints=constraints
        )
        if self.preprocessor and not (
            self.generation.score_reference or segments.holds_masks(sample)
        ):
            results = segments.restore_spans(results, sample, self.preprocessor)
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
        """Decode one batch for fairseq. An error names the input line that caused it."""
        if self.session:
            return self.session.translate(
                generator, models, sample["net_input"]["src_tokens"], constraints
            )
        if (
            self.generation
            and self.generation.constraints
            and constraints is None
            and not self.flags.glossary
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
            self.take_notice((sample["id"] + 1).tolist(), results)
        return results

    def take_notice(self, lines: list[int], results: list[list[dict[str, Any]]]) -> None:
        """Count cut outputs and replaced drafts, for the warnings at the end of the run."""
        had_none = not self.notices.counts
        for line, hypotheses in zip(lines, results, strict=True):
            for best in hypotheses[:1]:
                cut, replaced = best.get("cut", False), best.get("replaced", False)
                self.notices.add(line, cut=cut, replaced=replaced)
        if had_none and self.notices.counts:  # fairseq has no hook for the end of a run.
            atexit.register(lambda: list(map(logger.warning, self.notices.warnings())))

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
