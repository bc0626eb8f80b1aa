"""Adapts fairseq's autoregressive models for use as teachers, as rerankers and in our losses."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from fairseq import checkpoint_utils, search
from fairseq.data import data_utils
from fairseq.models import FairseqEncoderDecoderModel
from fairseq.models.nat import FairseqNATModel
from fairseq.sequence_generator import EnsembleModel, SequenceGenerator
from torch import Tensor

from fairseq_levt.errors import LevtError
from fairseq_levt.models.losses.autoregressive import picked, shifted
from fairseq_levt.text.symbols import BOS, EOS, PAD


def is_autoregressive(model: Any) -> bool:
    model = unwrapped(model)
    return isinstance(model, FairseqEncoderDecoderModel) and not isinstance(model, FairseqNATModel)


def load_teacher(path: str, task: Any) -> Any:
    """Load an autoregressive checkpoint as a frozen model in evaluation mode."""
    # Building a model changes a task: its generator for --eval-bleu would become the teacher's.
    borrowed = copy.copy(task)
    borrowed.models = []
    (model,), _ = checkpoint_utils.load_model_ensemble([path], task=borrowed)
    if not is_autoregressive(model):
        raise LevtError(f"{path} is an edit model; give an autoregressive teacher.")
    return model.eval().requires_grad_(False)


@contextlib.contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Turn off dropout and gradients temporarily, for example during an update."""
    training = model.training
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        model.train(training)


def longest_first(sources: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    """Sort and left-pad sources as fairseq's LSTM needs. Return the input and the row order."""
    lengths, order = sources.ne(PAD).sum(1).sort(descending=True, stable=True)
    rows = sources[order]
    rows = rows.gather(1, rows.ne(PAD).int().argsort(dim=1, stable=True))
    return {"src_tokens": rows[:, -int(lengths[0]) :], "src_lengths": lengths}, order


def sentence_scores(model: Any, sources: Tensor, sentences: Tensor) -> Tensor:
    """Return each token's log-probability `[B, L]`, with 0 for `<s>`."""
    outputs = sentences[:, 1:]
    return F.pad(
        picked(FairseqAutoregressive(model, sources).scores(shifted(outputs)), outputs), (1, 0)
    )


@dataclass(frozen=True)
class FairseqAutoregressive:
    """Implements `losses.autoregressive.Autoregressive` for a fairseq model and its sources."""

    model: Any
    sources: Tensor
    dictionary: Any = None  # for `candidates`

    def select(self, rows: Tensor) -> "FairseqAutoregressive":
        return FairseqAutoregressive(self.model, self.sources[rows], self.dictionary)

    def scores(self, inputs: Tensor) -> Tensor:
        if unwrapped(self.model) is self.model:
            output = self.model.decoder(inputs, encoder_out=self.encode())
        else:  # A data-parallel wrapper must see the call.
            net_input, order = longest_first(self.sources)
            output = (
                self.model(**net_input, prev_output_tokens=inputs[order])[0][order.argsort()],
            )
        return self.model.get_normalized_probs(output, log_probs=True)

    def encode(self) -> Any:
        net_input, order = longest_first(self.sources)
        encoder = self.model.encoder
        return encoder.reorder_encoder_out(encoder(**net_input), order.argsort())

    def incremental_decoder(self) -> "_IncrementalDecoder":
        with evaluating(self.model):
            return _IncrementalDecoder(unwrapped(self.model), self.encode())

    def candidates(self, lengths: Tensor, beam: int) -> Tensor:
        net_input, order = longest_first(self.sources)
        with evaluating(self.model):
            generator = SequenceGenerator(
                [unwrapped(self.model)],
                self.dictionary,
                beam_size=beam,
                max_len_b=int(lengths.max()),
                search_strategy=_ForcedLength(self.dictionary, lengths),
            )
            ranked = generator.generate([], {"id": order, "net_input": net_input})
        outputs = [found["tokens"] for row in order.argsort().tolist() for found in ranked[row]]
        return data_utils.collate_tokens(outputs, PAD)


class _IncrementalDecoder:
    def __init__(self, model: Any, encoded: Any) -> None:
        self.model, self.ensemble = model, EnsembleModel([model])
        self.encoded, self.caches = [encoded], [{}]  # type: ignore[var-annotated]

    def next(self, inputs: Tensor) -> Tensor:
        with evaluating(self.model):
            return self.ensemble.forward_decoder(inputs, self.encoded, self.caches)[0]

    def reorder(self, rows: Tensor) -> None:
        self.ensemble.reorder_incremental_state(self.caches, rows)


class _ForcedLength(search.BeamSearch):  # type: ignore[misc]
    def __init__(self, dictionary: Any, lengths: Tensor) -> None:
        super().__init__(dictionary)
        self.lengths = lengths

    def step(self, step: int, lprobs: Tensor, scores: Tensor, tokens: Tensor, rows: Tensor) -> Any:
        ends = (step + 1 >= self.lengths[rows])[:, None, None]
        is_end = torch.arange(lprobs.size(2), device=lprobs.device) == EOS
        lprobs = lprobs.masked_fill(ends != is_end, -torch.inf)
        lprobs[..., BOS] = -torch.inf
        return super().step(step, lprobs, scores)


def unwrapped(model: Any) -> Any:
    while hasattr(model, "module"):
        model = model.module
    return model
