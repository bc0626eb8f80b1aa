"""The configuration of a network: its sizes and architectural options."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class StackConfig:
    layers: int
    width: int
    ffn_width: int
    heads: int
    max_positions: int
    pre_norm: bool = True
    learned_positions: bool = False
    end_positions: bool = True
    neighbour_heads: bool = True
    scale_embedding: bool = True
    hides_self: bool = False  # a position does not attend to itself
    positional_attention: bool = False
    activation: str = "relu"
    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    encoder: StackConfig
    decoder: StackConfig
    source_vocabulary: int
    target_vocabulary: int
    share_source_embedding: bool = False
    share_output_embedding: bool = True
    source_bos: bool = False
    learns_terms: bool = False  # trained with terms as source factors
    learns_matches: bool = False  # trained with fuzzy matches as source factors

    @property
    def has_factors(self) -> bool:
        return self.learns_terms or self.learns_matches
