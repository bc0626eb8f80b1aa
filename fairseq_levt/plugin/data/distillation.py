"""A teacher's translations of a training set, in parts that can be made in any order."""

import argparse
import math
from typing import Any

import numpy as np
import torch
from fairseq import utils
from fairseq.tasks import FairseqTask
from torch import Tensor

from fairseq_levt.plugin.models.base import FamilyModel
from fairseq_levt.plugin.task import LevtTask

PART_SENTENCES = 2000


class Teacher:
    def __init__(self, task: LevtTask, model: Any, *, max_tokens: int, **search: float) -> None:
        """`search` holds fairseq's generation settings."""
        task.load_dataset("train", combine=True)
        self.task, self.model, self.max_tokens = task, model, max_tokens
        self.data = task.dataset("train")
        self.parts = math.ceil(len(self.data) / PART_SENTENCES)
        # A stock model goes past the task's checks, which refuse drafts: these are only carried.
        builder = LevtTask if isinstance(model, FamilyModel) else FairseqTask
        self.generator = builder.build_generator(task, [model], argparse.Namespace(**search))
        self.device = next(model.parameters()).device

    def rows(self, part: int) -> range:
        return range(part * PART_SENTENCES, min((part + 1) * PART_SENTENCES, len(self.data)))

    def translate(self, part: int, progress: Any) -> list[Tensor | None]:
        """One output for each row of the part; None where the source is too long."""
        rows = self.rows(part)
        limit = utils.resolve_max_positions(self.task.max_positions(), self.model.max_positions())[
            0
        ]
        sources = [self.data[row]["source"] for row in rows]
        sizes = np.array([len(source) for source in sources])
        inputs = self.task.build_dataset_for_inference(sources, sizes)
        order = np.argsort(sizes, kind="stable")
        order = order[sizes[order] <= limit]
        outputs: list[Tensor | None] = [None] * len(rows)
        progress.update(len(rows) - len(order))
        for batch in inputs.batch_by_size(
            order, max_tokens=max(self.max_tokens, sizes[order].max(initial=1))
        ):
            sample = inputs.collater([inputs[index] for index in batch])
            sample = utils.apply_to_sample(lambda tensor: tensor.to(self.device), sample)
            with torch.no_grad():
                results = self.generator.generate([self.model], sample)
            for index, hypotheses in zip(sample["id"].tolist(), results, strict=True):
                outputs[index] = hypotheses[0]["tokens"].cpu().clone()
            progress.update(len(batch))
        return outputs
