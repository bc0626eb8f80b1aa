"""A dataset of sentence pairs with optional drafts, fertilities and fuzzy matches."""

import itertools
import random
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.data import ConcatDataset, FairseqDataset, LanguagePairDataset, data_utils
from torch import Tensor

from fairseq_levt.decoding.start import Request
from fairseq_levt.errors import LevtError
from fairseq_levt.plugin.data.folds import Fold
from fairseq_levt.text.symbols import EOS, PAD, UNK

Augment = Callable[[dict[str, Any], random.Random], dict[str, Any]]


class EditDataset(FairseqDataset):  # type: ignore[misc]
    def __init__(
        self,
        name: str,
        pairs: LanguagePairDataset,
        drafts: Any = None,
        fertilities: Any = None,
        others: Mapping[str, Any] | None = None,
    ) -> None:
        """Wrap `pairs`. `others` holds extra sentences for each pair, by their keys in a batch."""
        self.name, self.pairs, self.drafts, self.fertilities = name, pairs, drafts, fertilities
        self.seed, self.epoch = 1, torch.ones((), dtype=torch.long)
        self.augment: Augment | None = None
        self.held_out: Fold | None = None  # This fold is left out of all batches.
        self.others = {k: v for k, v in (others or {}).items() if v and len(v) == len(pairs)}
        if fertilities is not None and len(fertilities) != len(pairs):
            self.fertilities = None  # Only some parts have them; a model that needs them will fail.
        for side, other in (("targets", pairs.tgt), ("drafts", drafts)):
            if other is not None and len(other) != len(pairs):
                raise LevtError(
                    f"The {name} split has {len(pairs)} sources but {len(other)} {side}; "
                    "prepare it again from files with equal line counts."
                )

    def augment_with(self, augment: Augment) -> None:
        """Give each batch the entry `augmented`, with the entries that training should replace."""
        self.augment = augment
        self.epoch.share_memory_()  # The data loader's workers outlive an epoch.

    def set_epoch(self, epoch: int) -> None:
        self.epoch.fill_(epoch)

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> dict[str, Any]:
        item = self.pairs[index]
        if self.drafts is not None:
            item["draft"] = self.drafts[index]
        if self.fertilities is not None:
            item["fertility"] = self.fertilities[index]
        item |= {key: side[index] for key, side in self.others.items()}
        return {
            key: _without_inner_symbols(value) if key in ("source", "target", "draft") else value
            for key, value in item.items()
        }

    def collater(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        batch: dict[str, Any] = self.pairs.collater(samples)
        for key, padding in (("draft", PAD), ("fertility", 0), *((k, PAD) for k in self.others)):
            if samples and key in samples[0]:
                by_id = {int(sample["id"]): sample[key] for sample in samples}
                ordered = [by_id[index] for index in batch["id"].tolist()]
                batch[key] = data_utils.collate_tokens(ordered, padding)
        if samples and self.augment:
            # This seed is the same in any worker, and in a resumed run.
            draw = random.Random(f"{self.seed} {int(self.epoch)} {int(batch['id'][0])}")
            batch["augmented"] = self.augment(batch, draw)
        return batch

    def num_tokens(self, index: int) -> Any:
        return self.pairs.num_tokens(index)

    def num_tokens_vec(self, indices: np.ndarray) -> Any:
        return self.pairs.num_tokens_vec(indices)

    def size(self, index: int) -> tuple[int, int]:
        source, target = self.pairs.size(index)
        return int(source), int(max(target, 0 if self.drafts is None else self.drafts.sizes[index]))

    def ordered_indices(self) -> Any:
        """Order the pairs as in the first epoch, and leave out the held-out fold.

        fairseq seeds the order with the starting epoch, so a resumed run would get other batches.
        """
        with data_utils.numpy_seed(self.seed + 1):
            indices = self.pairs.ordered_indices()
        if fold := self.held_out:
            return indices[[not fold.holds(self[index]["source"]) for index in indices]]
        return indices

    @property
    def supports_prefetch(self) -> bool:
        return bool(self.pairs.supports_prefetch)

    @property
    def supports_fetch_outside_dataloader(self) -> bool:
        """Be false for a cached dataset, which fairseq would read before filling the cache."""
        return not self.supports_prefetch

    def prefetch(self, indices: np.ndarray) -> None:
        self.pairs.prefetch(indices)
        for beside in (self.drafts, self.fertilities, *self.others.values()):
            if getattr(beside, "supports_prefetch", False):
                beside.prefetch(indices)

    def filter_indices_by_size(
        self, indices: np.ndarray, max_sizes: tuple[int, int]
    ) -> tuple[np.ndarray, list[int]]:
        indices, ignored = self.pairs.filter_indices_by_size(indices, max_sizes)
        if self.drafts is None:
            return indices, ignored
        fits = np.asarray(self.drafts.sizes)[indices] <= max_sizes[1]
        return indices[fits], ignored + indices[~fits].tolist()

    def batch_by_size(self, indices: np.ndarray, **limits: Any) -> list[np.ndarray]:
        """Make batches, including the last few pairs, which fairseq would drop."""
        batches = list(self.pairs.batch_by_size(indices, **limits)) if len(indices) else []
        batched = sum(map(len, batches))
        return batches + [indices[batched:]] * (batched < len(indices))


def load_drafts(folder: str, split: str, cfg: Any, dictionary: Any, combine: bool) -> Any:
    drafts = load_extra_side(cfg.draft_lang, folder, split, cfg, dictionary, combine)
    if drafts is None:
        raise LevtError(
            f"--draft-lang is {cfg.draft_lang}, but {folder} has no such drafts for {split}; "
            f"run `fairseq-levt prepare` with --draft {cfg.draft_lang}."
        )
    return drafts


def load_extra_side(
    suffix: str, folder: str, split: str, cfg: Any, dictionary: Any, combine: bool
) -> Any:
    """Load an extra side of a split, such as drafts, or None. `combine` adds `train1` and so on."""
    source, target = cfg.source_lang, cfg.target_lang
    parts = []
    for number in itertools.count() if combine else [0]:
        paths = (
            Path(folder, f"{split}{number or ''}.{pair}.{suffix}")
            for pair in (f"{source}-{target}", f"{target}-{source}")
        )
        found = (
            data_utils.load_indexed_dataset(str(p), dictionary, cfg.dataset_impl) for p in paths
        )
        part = next((dataset for dataset in found if dataset is not None), None)
        if part is None:
            break
        parts.append(part)
    ratios = [cfg.upsample_primary] + [1] * (len(parts) - 1)
    return ConcatDataset(parts, ratios) if len(parts) > 1 else next(iter(parts), None)


def _without_inner_symbols(tokens: Tensor | None) -> Tensor | None:
    """Replace `<s>`, `<pad>` and `</s>` inside a sentence, from fairseq-preprocess, by `<unk>`."""
    if tokens is None:
        return None
    cleaned = tokens.clamp(min=UNK)
    if len(tokens) and tokens[-1] == EOS:
        cleaned[-1] = EOS
    return cleaned


def words_of(batch: Tensor) -> list[list[int]]:
    """Convert fairseq's `[B, L]` rows to lists of tokens, without padding and `</s>`."""
    return [[token for token in row if token not in (PAD, EOS)] for row in batch.tolist()]


def drafts_of(sample: dict[str, Any]) -> list[list[int]]:
    """Return the draft of each sentence of a batch, or an empty list where it has none."""
    if "draft" in sample:
        return words_of(sample["draft"])
    return [[]] * len(sample["net_input"]["src_tokens"])


def draft_requests(sample: dict[str, Any]) -> list[Request]:
    """Make a decoding request for each sentence of a training batch, with its draft."""
    pairs = zip(words_of(sample["net_input"]["src_tokens"]), drafts_of(sample), strict=True)
    return [Request(source=source, draft=draft) for source, draft in pairs]
