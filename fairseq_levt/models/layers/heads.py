"""Output heads, which are modules from states `[..., D]` to logits `[..., C]`."""

from torch import Tensor, nn


def tied_head(table: nn.Embedding) -> nn.Linear:
    """Make a head that scores each token by its embedding in `table`, and shares that weight."""
    head = nn.Linear(table.embedding_dim, table.num_embeddings, bias=False, device="meta")
    head.weight = table.weight
    return head


def linear_weight(head: nn.Module) -> Tensor | None:
    """Return the matrix `[C, D]` if calling `head` only multiplies by it, and otherwise None.

    A fast path may use that matrix instead of the module. Any other head must be called.
    """
    has_hooks = head._forward_pre_hooks or head._forward_hooks or "forward" in vars(head)
    if type(head) is nn.Linear and head.bias is None and not has_hooks:
        return head.weight
    return None
