"""fairseq's Transformer, with a second attention to the previous pass's states.

The encoder's output carries those states after the source's, so fairseq's decoder and beam search
pass them on and reorder them as they do the source.
"""

import argparse
from typing import Any

import torch
import torch.nn.functional as F
from fairseq.models import FairseqEncoder
from fairseq.models.transformer import TransformerModel
from torch import Tensor, nn

from fairseq_levt.models.layers.halting import PassStates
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
        layer.encoder_attn = _BothAttentions(layer.encoder_attn, second)
    return _Encoder(stock.encoder), stock.decoder


def no_pass(sources: Tensor, like: Tensor) -> PassStates:
    """Return one zero vector as the first pass's previous states, typed like `like` `[..., D]`."""
    states = like.new_zeros(len(sources), 1, like.size(-1))
    return PassStates(states, torch.ones_like(sources[:, :1], dtype=torch.bool), states[:, 0, 0])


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
        earlier, present, _ = previous or no_pass(src_tokens, states)
        masks = [
            F.pad(padding, (0, present.size(1)), value=True),
            F.pad(~present, (padding.size(1), 0), value=True),
        ]
        return out | {
            "encoder_out": [torch.cat([states, earlier.transpose(0, 1).to(states.dtype)])],
            "encoder_padding_mask": [torch.stack(masks, 1)],  # [B, 2, S + T]
        }

    @property
    def embed_tokens(self) -> Any:
        return self.stock.embed_tokens

    def reorder_encoder_out(self, encoder_out: Any, new_order: Tensor) -> Any:
        return self.stock.reorder_encoder_out(encoder_out, new_order)

    def max_positions(self) -> int:
        return int(self.stock.max_positions())


class _BothAttentions(nn.Module):
    def __init__(self, to_source: nn.Module, to_previous: nn.Module) -> None:
        super().__init__()
        self.to_source, self.to_previous = to_source, to_previous

    def forward(self, key_padding_mask: Tensor, **arguments: Any) -> tuple[Tensor, None]:
        arguments |= {"need_weights": False, "need_head_weights": False}
        source, _ = self.to_source(key_padding_mask=key_padding_mask[:, 0], **arguments)
        previous, _ = self.to_previous(key_padding_mask=key_padding_mask[:, 1], **arguments)
        return source + previous, None
