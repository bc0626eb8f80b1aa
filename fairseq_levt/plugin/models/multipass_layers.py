"""fairseq's Transformer, with a second attention to the previous pass's states.

The encoder's output carries those states after the source's, so fairseq's decoder and beam search
pass them on and reorder them as they do the source.
"""

import argparse
from typing import Any

from fairseq.models import FairseqEncoder
from fairseq.models.transformer import TransformerModel
from torch import Tensor

from fairseq_levt.models.layers.halting import PassStates
from fairseq_levt.models.multipass.attention import BothAttentions, append_pass
from fairseq_levt.plugin.models.architectures import (
    STOCK_FLAGS,
    TransformerFlags,
    shared_embeddings,
    stack_config,
)

_COPIED = (*STOCK_FLAGS, "max_source_positions", "max_target_positions")


def build_stacks(cfg: TransformerFlags, task: Any) -> tuple[Any, Any]:
    shares_all, shares_output = shared_embeddings(cfg, task.src_dict, task.tgt_dict)
    args = argparse.Namespace(
        **{name: getattr(cfg, name) for name in _COPIED},
        encoder_normalize_before=stack_config(cfg, "encoder").pre_norm,
        decoder_normalize_before=stack_config(cfg, "decoder").pre_norm,
        share_all_embeddings=shares_all,
        share_decoder_input_output_embed=shares_output,
    )
    stock = TransformerModel.build_model(args, task)
    for layer in stock.decoder.layers:
        second = layer.build_encoder_attention(layer.embed_dim, stock.decoder.cfg)
        layer.encoder_attn = BothAttentions(layer.encoder_attn, second)
    return _Encoder(stock.encoder), stock.decoder


class _Encoder(FairseqEncoder):  # type: ignore[misc]
    def __init__(self, stock: Any) -> None:
        super().__init__(stock.dictionary)
        self.stock = stock

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        previous: PassStates | None = None,
    ) -> dict[str, list[Tensor]]:
        out: dict[str, list[Tensor]] = self.stock(src_tokens, src_lengths)
        (states,), (padding,) = out["encoder_out"], out["encoder_padding_mask"]
        states, masks = append_pass(states, padding, previous)
        return out | {"encoder_out": [states], "encoder_padding_mask": [masks]}

    @property
    def embed_tokens(self) -> Any:
        return self.stock.embed_tokens

    def reorder_encoder_out(self, encoder_out: Any, new_order: Tensor) -> Any:
        return self.stock.reorder_encoder_out(encoder_out, new_order)

    def max_positions(self) -> int:
        return int(self.stock.max_positions())
