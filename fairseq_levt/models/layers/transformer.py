"""Non-causal Transformer layers on packed tokens.

fairseq's layers are slower here: they project the source in every pass, and compute on padding.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from fairseq_levt.errors import LevtError
from fairseq_levt.models.config import StackConfig
from fairseq_levt.models.layers.dropout import Dropout
from fairseq_levt.models.layers.layout import Layout
from fairseq_levt.ops import training

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": F.relu, "gelu": F.gelu}
# Up to this many keys, batched products beat torch's fused attention on a CPU.
_SHORT = 64
# This is finite, so that a sentence of one token attends to itself instead of giving NaN.
_HIDDEN = 1e4


class SelfView(NamedTuple):
    """What all layers of one pass need to know about its sentences."""

    layout: Layout
    spans: Tensor | None  # `layout.spans`, if attention can use a training kernel
    mask: Tensor | None  # `self_attention_mask`, unless self-attention uses that kernel

    @classmethod
    def of(
        cls, x: Tensor, layout: Layout, config: StackConfig, source_length: int = 0
    ) -> "SelfView":
        """Choose between the kernels and torch's attention, for packed states `x` `[N, D]`."""
        longest = max(layout.present.size(1), source_length)
        suits = training.suits_attention(x, config.heads, longest, config.attention_dropout)
        spans = layout.spans if suits and not layout.is_static else None
        needs_mask = spans is None or config.hides_self
        mask = self_attention_mask(layout, config, x.dtype) if needs_mask else None
        return cls(layout, spans, mask)


class SourceView(NamedTuple):
    """The source's keys, values and attention mask for one decoder layer."""

    keys_values: Tensor  # [B, S, 2 * D]
    mask: Tensor  # [B, 1, 1, S]
    spans: Tensor | None  # `EncoderOutput.spans`, if attention uses a training kernel


class Linear(nn.Linear):
    """A linear layer that trains in 8 bits where the training kernels are switched on."""

    def forward(self, x: Tensor, activation: str | None = None) -> Tensor:
        if x.dim() == 2 and training.accepts(x):
            if activation == "relu":
                return training.linear(x, self.weight, self.bias, relu=True)
            y = training.linear(x, self.weight, self.bias)
        else:
            y = super().forward(x)
        return ACTIVATIONS[activation](y) if activation else y


def linear(inputs: int, outputs: int, parts: int = 1) -> Linear:
    """Make one linear layer that computes `parts` projections of the same input."""
    layer = Linear(inputs, outputs * parts)
    nn.init.normal_(layer.weight, std=(2 / (inputs + outputs)) ** 0.5 * 0.7)
    nn.init.zeros_(layer.bias)
    return layer


def self_attention_mask(layout: Layout, config: StackConfig, dtype: torch.dtype) -> Tensor:
    """Return an additive self-attention mask that broadcasts to `[B, H, L, L]`.

    With neighbour heads, head 0 is biased toward the previous token, and head 1 toward the next.
    """
    mask = layout.key_mask(dtype)
    place = torch.arange(mask.size(-1), device=mask.device)
    if config.hides_self:
        mask = mask - (place == place[:, None]).to(dtype) * _HIDDEN
    if not config.neighbour_heads:
        return mask
    head = torch.arange(config.heads, device=mask.device)[:, None, None]
    distance = (place - place[:, None] - (2 * head - 1)).abs()
    return mask - (distance * (head < 2)).to(dtype)


class Layer(nn.Module):
    """A Transformer layer. It also attends to the source if it is given a `source_width`."""

    def __init__(self, config: StackConfig, source_width: int | None = None) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.self_qkv = linear(width, width, 3)
        self.self_out = linear(width, width)
        self.self_norm = nn.LayerNorm(width)
        if config.positional_attention:
            self.position_qk = linear(width, width, 2)
            self.position_v = linear(width, width)
            self.position_out = linear(width, width)
            self.position_norm = nn.LayerNorm(width)
        if source_width:
            self.source_q = linear(width, width)
            self.source_kv = linear(source_width, width, 2)
            self.source_out = linear(width, width)
            self.source_norm = nn.LayerNorm(width)
        self.ffn_in = linear(width, config.ffn_width)
        self.ffn_out = linear(config.ffn_width, width)
        self.ffn_norm = nn.LayerNorm(width)
        self.dropout = Dropout(config.dropout)
        self.activation_dropout = Dropout(config.activation_dropout)

    def forward(
        self,
        x: Tensor,
        view: SelfView,
        source: SourceView | None = None,
        attention: list[Tensor] | None = None,
        places: Tensor | None = None,
    ) -> Tensor:
        """Apply the layer to `x` `[N, D]`, and append its source attention to `attention`.

        That attention is `[B, L, S]`. Positional attention uses the embeddings `places` `[N, D]`.
        """
        config, layout = self.config, view.layout

        def attend_to_self(x: Tensor) -> Tensor:
            if view.mask is None:
                return self.self_out(self._attend_packed(self.self_qkv(x), view))
            queries, keys, values = self._heads(layout.unpack(self.self_qkv(x)))
            return self.self_out(self._attend(queries, keys, values, view.mask, layout))

        def attend_by_position(x: Tensor) -> Tensor:
            queries, keys = self._heads(layout.unpack(self.position_qk(places)))
            (values,) = self._heads(layout.unpack(self.position_v(x)))
            everything = layout.key_mask(queries.dtype)
            return self.position_out(self._attend(queries, keys, values, everything, layout))

        def attend_to_source(x: Tensor) -> Tensor:
            assert source is not None
            if source.spans is not None:
                return self.source_out(self._attend_packed(self.source_q(x), view, source))
            (queries,) = self._heads(layout.unpack(self.source_q(x)))
            keys, values = self._heads(source.keys_values)
            if attention is not None:
                attention.append(_attention_weights(queries, keys, source.mask).float().mean(1))
            return self.source_out(self._attend(queries, keys, values, source.mask, layout))

        def feed_forward(x: Tensor) -> Tensor:
            hidden = self.ffn_in(x, config.activation)
            return self.ffn_out(self.activation_dropout(hidden))

        x = self._residual(x, attend_to_self, self.self_norm)
        if self.config.positional_attention:
            x = self._residual(x, attend_by_position, self.position_norm)
        if source is not None:
            x = self._residual(x, attend_to_source, self.source_norm)
        return self._residual(x, feed_forward, self.ffn_norm)

    def _residual(self, x: Tensor, block: Callable[[Tensor], Tensor], norm: nn.Module) -> Tensor:
        if self.config.pre_norm:
            return x + self.dropout(block(norm(x)))
        return norm(x + self.dropout(block(x)))

    def _heads(self, fused: Tensor) -> list[Tensor]:
        """Split `[B, L, parts * D]` into `parts` tensors of shape `[B, H, L, D / H]`."""
        heads = self.config.heads
        parts = fused.unflatten(2, (-1, heads, self.config.width // heads)).unbind(2)
        return [part.transpose(1, 2) for part in parts]

    def _attend_packed(
        self, queries: Tensor, view: SelfView, source: SourceView | None = None
    ) -> Tensor:
        """Attend with a training kernel, to the `source` or else to the keys beside `queries`."""
        key_spans = view.spans if source is None else source.spans
        assert view.spans is not None and key_spans is not None
        return training.attention(
            queries,
            None if source is None else source.keys_values.flatten(0, 1),
            (view.spans, key_spans),
            longest=(view.layout.present if source is None else source.keys_values).size(1),
            heads=self.config.heads,
            neighbour_heads=self.config.neighbour_heads and source is None,
            dropout=self.config.attention_dropout if self.training else 0.0,
        )

    def _attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, layout: Layout
    ) -> Tensor:
        dropout = self.config.attention_dropout if self.training else 0.0
        mask = mask.to(queries.dtype)
        if queries.is_cpu and keys.size(2) <= _SHORT and queries.dtype == torch.float32:
            weights = F.dropout(_attention_weights(queries, keys, mask), dropout)
            mixed = weights @ values
        else:
            with attention_kernels(queries.device):
                mixed = F.scaled_dot_product_attention(queries, keys, values, mask, dropout)
        return layout.pack(mixed.transpose(1, 2).flatten(2))


def compile_layers(model: nn.Module, **options: Any) -> None:
    """Run each `Layer` of `model` through torch.compile, for sentences of any number and length."""
    from torch.fx.experimental import _config as shape_settings

    layers = [module for module in model.modules() if isinstance(module, Layer)]
    if not layers:
        raise LevtError("--compile does not apply to this architecture; drop it.")
    # Otherwise two sizes that happen to be equal in the first batch would compile again later.
    shape_settings.use_duck_shape = False
    for layer in layers:
        layer.compile(dynamic=True, **options)


def attention_kernels(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """Disable cuDNN attention, which builds a new plan for each of our ever-changing shapes."""
    if device.type != "cuda":
        return contextlib.nullcontext()
    return sdpa_kernel(
        [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    )


def _attention_weights(queries: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
    return torch.add(mask, queries @ keys.mT, alpha=queries.size(-1) ** -0.5).softmax(-1)


def final_norm(config: StackConfig) -> nn.Module:
    return nn.LayerNorm(config.width) if config.pre_norm else nn.Identity()
