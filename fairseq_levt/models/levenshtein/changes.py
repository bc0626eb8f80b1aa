"""Finds what a user has changed in a Levenshtein Transformer's network.

The native runtime and an exported folder know only the package's own network.
"""

from torch import nn

from fairseq_levt.models.layers.heads import linear_weight
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork

_HEADS = ("deletion_head", "placeholder_head", "token_head")
# Decoding calls no other child, such as a head that only an extra loss uses.
_PARTS = ("embedding", "encoder", "positions", "layers", "norm", "upsample", "scorer", *_HEADS)
_TORCH_MODULES = (nn.Linear, nn.Embedding, nn.LayerNorm, nn.ModuleList, nn.Identity)


def changed_part(network: LevenshteinNetwork) -> str | None:
    """Name a part that decoding uses and that is not the package's own, if there is one."""
    if type(network) is not LevenshteinNetwork or _is_patched(network):
        return type(network).__name__
    for stack in (network.config.encoder, network.config.decoder):
        if stack.hides_self or stack.positional_attention:
            return "attention"
    is_tied = linear_weight(network.token_head) is network.embedding.weight
    if is_tied != network.config.share_output_embedding:
        return "token_head"
    for name, module in network.named_modules(remove_duplicate=False):
        kind = type(module)
        is_own = kind in _TORCH_MODULES or kind.__module__.startswith("fairseq_levt.models.")
        if name in _HEADS:
            is_own = linear_weight(module) is not None
        if name.partition(".")[0] in _PARTS and (not is_own or _is_patched(module)):
            return name
    return None


def _is_patched(module: nn.Module) -> bool:
    """Tell whether a module has hooks, or a method that was replaced on this one instance."""
    public = (name for name in vars(module) if not name.startswith("_"))
    has_hooks = bool(module._forward_hooks or module._forward_pre_hooks)
    return has_hooks or any(callable(getattr(type(module), name, None)) for name in public)
