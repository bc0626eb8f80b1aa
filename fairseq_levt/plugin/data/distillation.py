"""Teachers that turn a data folder's sources into target tokens."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from fairseq import utils
from fairseq.tasks import FairseqTask
from torch import Tensor

from fairseq_levt.huggingface.translation import TextTeacher
from fairseq_levt.plugin.models.base import FamilyModel
from fairseq_levt.plugin.task import LevtTask

# From sources to targets, both with `</s>`; None for a source that is too long. It counts the
# sentences that it has done on the progress bar.
Teacher = Callable[[Sequence[Tensor], Any], list[list[int] | None]]


class CheckpointTeacher:
    def __init__(self, task: LevtTask, model: Any, *, max_tokens: int, **search: float) -> None:
        """`search` holds fairseq's generation settings."""
        self.task, self.model, self.max_tokens = task, model, max_tokens
        # A stock model goes past the task's checks, which refuse drafts: these are only carried.
        builder = LevtTask if isinstance(model, FamilyModel) else FairseqTask
        self.generator = builder.build_generator(task, [model], argparse.Namespace(**search))
        self.device = next(model.parameters()).device

    def __call__(self, sources: Sequence[Tensor], progress: Any) -> list[list[int] | None]:
        limits = utils.resolve_max_positions(self.task.max_positions(), self.model.max_positions())
        sizes = np.array([len(source) for source in sources], dtype=np.int64)
        inputs = self.task.build_dataset_for_inference(sources, sizes)
        order = np.argsort(sizes, kind="stable")
        order = order[sizes[order] <= limits[0]]
        outputs: list[list[int] | None] = [None] * len(sources)
        progress.update(len(sources) - len(order))
        for batch in inputs.batch_by_size(
            order, max_tokens=max(self.max_tokens, sizes[order].max(initial=1))
        ):
            sample = inputs.collater([inputs[index] for index in batch])
            sample = utils.apply_to_sample(lambda tensor: tensor.to(self.device), sample)
            with torch.no_grad():
                results = self.generator.generate([self.model], sample)
            for index, hypotheses in zip(sample["id"].tolist(), results, strict=True):
                outputs[index] = hypotheses[0]["tokens"].tolist()
            progress.update(len(batch))
        return outputs


class ForeignTeacher:
    """It has a vocabulary of its own, so text goes between the two."""

    def __init__(self, task: LevtTask, translate: TextTeacher) -> None:
        self.task, self.translate = task, translate

    def __call__(self, sources: Sequence[Tensor], progress: Any) -> list[list[int] | None]:
        task, tokenizer = self.task, self.task.prepared_tokenizer
        assert tokenizer
        outputs = self.translate([task.src_dict.text(source) for source in sources], progress)
        return [
            task.tgt_dict.encode(tokenizer.encode(text)).tolist() if text else None
            for text in outputs
        ]
