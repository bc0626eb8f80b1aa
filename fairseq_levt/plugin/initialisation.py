"""Applies `--embedding-init lexical` and `--apply-bert-init` to a new model."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_levt.errors import LevtError
from fairseq_levt.models.layers.backbone import Backbone
from fairseq_levt.models.layers.lexical_embeddings import lexical_embeddings
from fairseq_levt.plugin.data.dataset import EditDataset

_MAX_TOKENS = 3_000_000  # on the source side; counting these takes about 15 seconds
_BERT_DEVIATION = 0.02


def initialise_as_bert(network: nn.Module) -> None:
    """Draw all weights from one narrow normal distribution, except biases and norms."""
    for module in network.modules():
        if isinstance(module, nn.LayerNorm):
            continue
        for name, weight in module.named_parameters(recurse=False):
            if name == "bias":
                nn.init.zeros_(weight)
            else:
                nn.init.normal_(weight, std=_BERT_DEVIATION)


def initialise_embeddings(model: Any, data: EditDataset) -> None:
    """Replace the model's embeddings with ones counted from a sample of the training `data`."""
    source_table, target_table = _tables(model)
    pairs, rows = data.pairs, np.sort(data.ordered_indices())  # without a held-out fold
    rows = rows[:: max(math.ceil(pairs.src_sizes[rows].sum() / _MAX_TOKENS), 1)]
    if pairs.supports_prefetch:
        pairs.prefetch(rows)
    sources, targets = ([side[row].numpy() for row in rows] for side in (pairs.src, pairs.tgt))
    sizes = len(source_table), len(target_table)
    is_joint = source_table is target_table
    vectors = lexical_embeddings(sources, targets, sizes, target_table.size(1), is_joint=is_joint)
    for table, values in zip((source_table, target_table), vectors, strict=True):
        table.data.copy_(values)
        if torch.distributed.is_initialized():  # Workers could differ in the last bits.
            torch.distributed.broadcast(table.data, 0)


def _tables(model: Any) -> tuple[Tensor, Tensor]:
    if isinstance(network := getattr(model, "network", None), Backbone):
        tables = network.encoder.embedding, network.embedding
    elif hasattr(getattr(model, "encoder", None), "embed_tokens"):
        tables = model.encoder.embed_tokens, model.decoder.embed_tokens
    else:
        raise LevtError("--embedding-init lexical does not apply to this architecture; drop it.")
    if tables[0].embedding_dim != tables[1].embedding_dim:
        raise LevtError("--embedding-init lexical needs equal encoder and decoder widths.")
    return tables[0].weight, tables[1].weight
