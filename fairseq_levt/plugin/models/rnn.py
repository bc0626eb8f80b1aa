"""Presets on fairseq's LSTM: no attention, so the encoder's last state is all the decoder gets."""

import functools
from typing import Any

from fairseq.models import lstm, register_model_architecture

from fairseq_levt.plugin.models.architectures import SIZES, undo_tpu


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
    register_model_architecture("lstm", f"rnn_seq2seq_{_size}")(
        functools.partial(apply_preset, _size)
    )
