"""RNN sequence to sequence: fairseq's LSTM without attention, which reads the source backwards."""

import functools
from typing import Any

import torch
from fairseq.models import lstm, register_model, register_model_architecture
from torch import Tensor, nn

from fairseq_levt.models.rnn.layers import initialise_embedding, initialise_gates, reversed_words
from fairseq_levt.plugin.models.architectures import SIZES, undo_tpu


@register_model("rnn_seq2seq")
class RnnModel(lstm.LSTMModel):  # type: ignore[misc]
    @classmethod
    def build_model(cls, args: Any, task: Any) -> "RnnModel":
        model: RnnModel = super().build_model(args, task)
        # fairseq's builder hard-codes the encoder's class, so it is changed afterwards.
        model.encoder.__class__ = _Encoder
        model.encoder.register_buffer("reverses", torch.tensor([1]))
        for side in ("encoder", "decoder"):
            given = args.encoder_embed_path if args.share_all_embeddings else None
            if not (given or getattr(args, f"{side}_embed_path")):
                initialise_embedding(getattr(model, side).embed_tokens)
        for module in model.modules():
            if isinstance(module, nn.LSTM | nn.LSTMCell):
                initialise_gates(module)
        return model

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        # Weights without this buffer were trained on unreversed sources, as in fairseq's LSTM.
        state_dict.setdefault("encoder.reverses", torch.tensor([0]))
        super().upgrade_state_dict_named(state_dict, name)


class _Encoder(lstm.LSTMEncoder):  # type: ignore[misc]
    def forward(self, src_tokens: Tensor, src_lengths: Tensor, enforce_sorted: bool = True) -> Any:
        if self.reverses:
            src_tokens = reversed_words(src_tokens)
        return super().forward(src_tokens, src_lengths, enforce_sorted)


def apply_preset(size: str, args: Any) -> None:
    layers, width, *_ = SIZES[size]
    for side in ("encoder", "decoder"):
        _default(args, f"{side}_layers", layers)
        _default(args, f"{side}_embed_dim", width)
    _default(args, "decoder_out_embed_dim", args.decoder_embed_dim)
    _default(args, "decoder_attention", "0")
    undo_tpu(args)
    lstm.base_architecture(args)


def _default(args: Any, name: str, value: Any) -> None:
    setattr(args, name, getattr(args, name, value))


for _size in ("tiny", "small", "base"):
    register_model_architecture("rnn_seq2seq", f"rnn_seq2seq_{_size}")(
        functools.partial(apply_preset, _size)
    )
