"""Teachers that turn a data folder's sources into target tokens."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from fairseq import utils
from fairseq.tasks import FairseqTask
from torch import Tensor

from fairseq_levt.plugin.models.base import FamilyModel
from fairseq_levt.plugin.task import LevtTask
from fairseq_levt.text.symbols import UNK
from fairseq_levt.translation.dropped import Dropped
from fairseq_levt.translation.huggingface_teachers import TextTeacher

Output = list[int] | Dropped  # a target with its `</s>`, or why there is none
# Translates sources that end in `</s>`, and counts the finished sentences on a progress bar.
Teacher = Callable[[Sequence[Tensor], Any], list[Output]]


class CheckpointTeacher:
    def __init__(self, task: LevtTask, model: Any, *, max_tokens: int, **search: float) -> None:
        """Build a generator for `model`, with fairseq's generation settings `search`."""
        self.task, self.model, self.max_tokens = task, model, max_tokens
        # For fairseq's own models, skip our task's checks, which would refuse data with drafts.
        builder = LevtTask if isinstance(model, FamilyModel) else FairseqTask
        self.generator = builder.build_generator(task, [model], argparse.Namespace(**search))
        self.device = next(model.parameters()).device

    def __call__(self, sources: Sequence[Tensor], progress: Any) -> list[Output]:
        limits = utils.resolve_max_positions(self.task.max_positions(), self.model.max_positions())
        sizes = np.array([len(source) for source in sources], dtype=np.int64)
        inputs = self.task.build_dataset_for_inference(sources, sizes)
        order = np.argsort(sizes, kind="stable")
        order = order[sizes[order] <= limits[0]]
        outputs: list[Output] = [Dropped.LONG_SOURCE] * len(sources)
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


def without_flawed_outputs(teacher: CheckpointTeacher, max_length: int) -> Teacher:
    """Drop the outputs that reach `max_length` tokens, that hold `<unk>`, or that are empty."""

    def checked(output: Output) -> Output:
        if isinstance(output, Dropped):
            return output
        if len(output) - 1 >= max_length:
            return Dropped.CUT
        if UNK in output:
            return Dropped.UNKNOWN
        return output if len(output) > 1 else Dropped.EMPTY

    return lambda sources, progress: list(map(checked, teacher(sources, progress)))


class RetokenizingTeacher:
    """Wraps a teacher that has its own vocabulary, converting tokens to text and back."""

    def __init__(self, task: LevtTask, translate: TextTeacher) -> None:
        self.task, self.translate = task, translate

    def __call__(self, sources: Sequence[Tensor], progress: Any) -> list[Output]:
        texts = [self.task.src_dict.text(source) for source in sources]
        return [self._encode(text or Dropped.EMPTY) for text in self.translate(texts, progress)]

    def _encode(self, text: str | Dropped) -> Output:
        if isinstance(text, Dropped):
            return text
        assert self.task.prepared_tokenizer
        return self.task.tgt_dict.encode(self.task.prepared_tokenizer.encode(text)).tolist()
