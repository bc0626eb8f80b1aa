"""Relates a network's config to the names and shapes of its weights, without torch."""

from fairseq_levt.models.config import NetworkConfig, StackConfig
from fairseq_levt.models.levenshtein.config import UPSAMPLING, LevenshteinConfig
from fairseq_levt.models.pretrained.config import COUNTS, MAX_DELETED, PretrainedConfig
from fairseq_levt.ops.runtime.packing import Shapes
from fairseq_levt.text.symbols import FACTORS

_PLACEHOLDER_COUNTS = 256  # the outputs of the placeholder head


def weight_shapes(config: NetworkConfig) -> Shapes:
    """Return the shape of each weight, for a family that runs without torch."""
    if isinstance(config, PretrainedConfig):
        return _pretrained(config)
    assert isinstance(config, LevenshteinConfig)
    return _levenshtein(config)


def _levenshtein(config: LevenshteinConfig) -> Shapes:
    encoder, decoder, width = config.encoder, config.decoder, config.decoder.width
    positions = max(decoder.max_positions, config.lattice_length)
    shapes = {
        **_stack("encoder.", encoder, encoder.layers, encoder.max_positions),
        **_stack("", decoder, config.all_layers, positions, encoder.width),
        "embedding.weight": (config.target_vocabulary, width),
        "placeholder": (width,),
        "repeat": (width,),
        "deletion_head.weight": (2, width),
        "placeholder_head.weight": (_PLACEHOLDER_COUNTS, 2 * width),
    }
    if not config.share_source_embedding:
        shapes["encoder.embedding.weight"] = (config.source_vocabulary, encoder.width)
    if not config.share_output_embedding:
        shapes["token_head.weight"] = (config.target_vocabulary, width)
    if config.has_factors:
        shapes["encoder.roles.weight"] = (FACTORS, encoder.width)
    if layers := config.scorer_layers:
        shapes |= _stack("scorer.", decoder, layers, decoder.max_positions, encoder.width)
        shapes |= _linear("scorer.output", width, width)
    return shapes | (_linear("upsample", width, UPSAMPLING * width) if config.ctc else {})


def _pretrained(config: PretrainedConfig) -> Shapes:
    stack, width = config.decoder, config.decoder.width
    shapes = {
        "embedding.weight": (config.target_vocabulary, width),
        "placeholder": (width,),
        "positions": (config.positions, width),
        "segments": (2, width),
        "word_bias": (config.target_vocabulary,),
        "count_prior": (MAX_DELETED + 1, COUNTS),
        **_norm("input_norm", width),
        **_norm("word_norm", width),
        **_linear("word_transform", width, width),
        **_linear("deletion_head", width, 1),
        **_linear("count_head", 3 * width, COUNTS),
        **_linear("hint", 3 * width, width),
        **_linear("likeness_gate", width, 1),
    }
    for index in range(stack.layers):
        shapes |= _layer(f"layers.{index}.", stack)
    return shapes


def _stack(
    prefix: str, config: StackConfig, layers: int, positions: int, source_width: int = 0
) -> Shapes:
    shapes = _norm(f"{prefix}norm", config.width) if config.pre_norm else {}
    if config.learned_positions:
        shapes[f"{prefix}positions.from_start"] = (positions, config.width)
    for index in range(layers):
        shapes |= _layer(f"{prefix}layers.{index}.", config, source_width)
    return shapes


def _layer(prefix: str, config: StackConfig, source_width: int = 0) -> Shapes:
    width = config.width
    # Each block's linear layers, as their inputs and outputs. Each block also has a norm.
    blocks = {
        "self": {"qkv": (width, 3 * width), "out": (width, width)},
        "ffn": {"in": (width, config.ffn_width), "out": (config.ffn_width, width)},
    }
    if config.positional_attention:
        blocks["position"] = {"qk": (width, 2 * width), "v": (width, width), "out": (width, width)}
    if source_width:
        kv = (source_width, 2 * width)
        blocks["source"] = {"q": (width, width), "kv": kv, "out": (width, width)}
    shapes: Shapes = {}
    for block, parts in blocks.items():
        shapes |= _norm(f"{prefix}{block}_norm", width)
        for part, sizes in parts.items():
            shapes |= _linear(f"{prefix}{block}_{part}", *sizes)
    return shapes


def _linear(name: str, inputs: int, outputs: int) -> Shapes:
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def _norm(name: str, width: int) -> Shapes:
    return {f"{name}.weight": (width,), f"{name}.bias": (width,)}
