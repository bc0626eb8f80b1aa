"""The small network behind a critic or a discriminator."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_levt.models.layers.embedding import token_table
from fairseq_levt.models.layers.transformer import attention_kernels
from fairseq_levt.text.symbols import PAD


class PrefixScorer(nn.Module):
    """Scores each prefix of an output, with attention to a context followed by a GRU."""

    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.embedding = token_table(vocabulary, width)
        self.reader = nn.GRU(3 * width, width, batch_first=True)
        self.head = nn.Linear(width, 1)
        # The first scores are constant, so they do not affect the model until they are trained.
        nn.init.zeros_(self.head.weight)

    def forward(self, context: Tensor, outputs: Tensor) -> Tensor:
        """Score the prefixes of `outputs` `[B, T]` given `context` `[B, S]`. Returns `[B, T]`."""
        scale = self.embedding.embedding_dim**0.5
        keys, tokens = self.embedding(context) * scale, self.embedding(outputs) * scale
        with attention_kernels(tokens.device):
            seen = F.scaled_dot_product_attention(tokens, keys, keys, (context != PAD)[:, None])
        states, _ = self.reader(torch.cat([tokens, seen, tokens * seen], 2))
        return self.head(states)[..., 0].float()
