"""The part of the `levt` task that opens a data folder and loads its splits."""

import glob
from pathlib import Path
from typing import Any

import numpy as np
from fairseq import utils
from fairseq.data import data_utils
from fairseq.tasks.translation import TranslationTask

from fairseq_levt.errors import LevtError, as_flag
from fairseq_levt.files import prepared
from fairseq_levt.files.tokenizers import find_tokenizer, open_tokenizer
from fairseq_levt.plugin.data.dataset import EditDataset, load_drafts, load_extra_side
from fairseq_levt.plugin.data.dictionary import TextDictionary
from fairseq_levt.plugin.data.fertility_labels import SUFFIX as FERTILITY
from fairseq_levt.plugin.data.folds import Fold


class DataTask(TranslationTask):  # type: ignore[misc]
    """fairseq's translation task, with the drafts and other extra sides of a prepared folder."""

    def __init__(self, cfg: Any, source: TextDictionary, target: TextDictionary) -> None:
        super().__init__(cfg, source, target)
        self.folder = Path(utils.split_paths(cfg.data)[0])
        tokenizer = find_tokenizer(self.folder)
        self.prepared_tokenizer = (
            open_tokenizer(tokenizer, source.vocabulary) if tokenizer else None
        )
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
        self.source_is_draft = cfg.draft_lang == cfg.source_lang
        self.longest_source: int | None = None  # in the training data, in tokens
        self.held_out = Fold.parse(cfg.hold_out) if cfg.hold_out else None

    @classmethod
    def setup_task(cls, cfg: Any, **kwargs: Any) -> Any:
        """Check the data folder, and infer any language that -s and -t do not give."""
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
        return super().setup_task(cfg, **kwargs)

    @classmethod
    def load_dictionary(cls, filename: str) -> TextDictionary:
        if not Path(filename).exists():
            raise LevtError(f"There is no {filename}; check the data folder, -s and -t.")
        dictionary: TextDictionary = TextDictionary.load(filename)
        return dictionary

    def load_dataset(
        self, split: str, epoch: int = 1, combine: bool = False, **kwargs: Any
    ) -> None:
        """Load a split with its drafts, fertilities, matches and unmasked text, if it has them."""
        folders = utils.split_paths(self.cfg.data)
        folder = folders[(epoch - 1) % len(folders) if split == self.cfg.train_subset else 0]
        for index in Path(folder).glob(f"{glob.escape(split)}*.idx"):
            if prepared.is_memory_mapped(index):
                prepared.line_lengths(index)  # This refuses a truncated file with a clear error.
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
        """Drop the sentences that are too long, or name the first one in an error."""
        if isinstance(dataset, EditDataset) and not ignore_invalid_inputs:
            indices, too_long = dataset.filter_indices_by_size(indices, max_positions)
            if too_long:
                line, sizes = min(too_long) + 1, dataset.size(min(too_long))
                raise LevtError(
                    f"Line {line} of {dataset.name} has {sizes[0] - 1} source and "
                    f"{max(sizes[1] - 1, 0)} target tokens, "
                    f"but the limits are {max_positions[0] - 1} and {max_positions[1] - 1}; "
                    "split it, or add --skip-invalid-size-inputs-valid-test."
                )
        return super().filter_indices_by_size(
            indices, dataset, max_positions, ignore_invalid_inputs
        )

    def get_batch_iterator(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dataset, EditDataset):
            dataset.seed = kwargs.get("seed", 1)
        else:
            kwargs["disable_iterator_cache"] = True  # It would keep all interactive input.
        iterator = super().get_batch_iterator(dataset, *args, **kwargs)
        if len(utils.split_paths(self.cfg.data)) > 1:
            iterator.persistent_workers = False  # Each epoch has a new dataset, and new workers.
        return iterator
