"""The adaptive multi-pass decoder as a fairseq model."""

import argparse
import contextlib
from dataclasses import dataclass
from typing import Any

from fairseq.models import FairseqEncoderDecoderModel, register_model
from fairseq.tasks import FairseqTask
from torch import Tensor

from fairseq_levt.decoding import multipass
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.multipass import BeamSearch
from fairseq_levt.decoding.options import USUAL_LENGTH
from fairseq_levt.decoding.options.multipass import MultipassOptions
from fairseq_levt.errors import check_range
from fairseq_levt.models.layers.halting import Halting, PassStates
from fairseq_levt.plugin.flags import flag
from fairseq_levt.plugin.int8_layers import int8_layers
from fairseq_levt.plugin.models.architectures import TransformerFlags, check_equal_widths
from fairseq_levt.plugin.models.autoregressive import sentence_scores
from fairseq_levt.plugin.models.base import FamilyModel, register_sizes
from fairseq_levt.plugin.models.multipass_layers import build_stacks


@dataclass
class MultipassFlags(TransformerFlags):
    passes: int = flag(3, "the depth that is trained, and decoded by default")
    halting: bool = flag(False, "add a policy that picks the depth; halting_loss trains it")


@register_model("multipass", dataclass=MultipassFlags)
class MultipassModel(FamilyModel, FairseqEncoderDecoderModel):  # type: ignore[misc]
    name = "multipass"
    family = multipass.FAMILY
    criteria = ("multipass_loss",)

    @classmethod
    def create(cls, cfg: MultipassFlags, task: Any) -> "MultipassModel":
        check_range("--passes", cfg.passes, 1 + cfg.halting, 100)
        check_equal_widths(cfg, "The multi-pass decoder attends to its own states and the source's")
        model = cls(*build_stacks(cfg, task))
        model.passes, model.halting = cfg.passes, None
        if cfg.halting:
            model.requires_grad_(False)  # Only the halting policy is trained.
            model.halting = Halting(model.decoder.embed_dim)
        return model

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        super().upgrade_state_dict_named(state_dict, name)
        if self.halting:  # The checkpoint may have no halting policy yet.
            for key, fresh in self.halting.state_dict(prefix="halting.").items():
                state_dict.setdefault(key, fresh)

    @property
    def network(self) -> "MultipassModel":
        """Return the model itself, since fairseq's search needs its encoder and decoder there."""
        return self

    def updating(self) -> contextlib.AbstractContextManager[None]:
        return int8_layers(self)

    def max_positions(self) -> tuple[int, int]:
        return self.encoder.max_positions(), self.decoder.max_positions()

    def states(self, sources: Tensor, previous: PassStates | None, inputs: Tensor) -> Tensor:
        """Run one pass with teacher forcing on `inputs` `[B, T]`. Return states `[B, T, D]`."""
        encoded = self.encoder(sources, previous=previous)
        return self.decoder(inputs, encoder_out=encoded, features_only=True)[0]

    def first_pass_scores(self, sources: Tensor, sentences: Tensor) -> Tensor:
        return sentence_scores(self, sources, sentences)

    def beam_search(self, options: MultipassOptions) -> BeamSearch:
        flags = options.search_flags or argparse.Namespace(
            beam=options.beam_size,
            max_len_a=options.max_length_a + 2 * (options.max_length_b is None),
            max_len_b=USUAL_LENGTH if options.max_length_b is None else options.max_length_b,
            min_len=options.min_length,
            unkpen=options.unk_penalty,
            lenpen=options.length_penalty,
        )
        task = argparse.Namespace(target_dictionary=self.decoder.dictionary)
        generator = FairseqTask.build_generator(task, [self], flags)

        def search(sources: Tensor, previous: PassStates | None) -> list[list[Hypothesis]]:
            sample = {"net_input": {"src_tokens": sources, "previous": previous}}
            return [list(map(_as_hypothesis, ranked)) for ranked in generator.generate([], sample)]

        return search


def _as_hypothesis(found: dict[str, Tensor]) -> Hypothesis:
    return Hypothesis(
        tokens=found["tokens"].tolist()[:-1],
        token_scores=found["positional_scores"].tolist(),
        steps=1,
        passes=len(found["tokens"]),
        score=float(found["score"]),
    )


register_sizes("multipass")
