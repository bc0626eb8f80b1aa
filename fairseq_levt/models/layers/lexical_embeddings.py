"""Initial embeddings from counts of the training text.

From random embeddings, a first pass spends its first few hundred updates on finding out which words
translate which. Counting finds that in seconds.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.text.ibm1 import Sentences, end_to_end, train_ibm1

_ROUNDS = 4
_OWN_WEIGHT = 0.4  # the weight of a source token's own vector; its translations have 1
_UNLIKELY = 0.01  # Translations below this probability are left out.


def lexical_embeddings(
    sources: Sentences, targets: Sentences, sizes: tuple[int, int], width: int, *, is_joint: bool
) -> tuple[Tensor, Tensor]:
    """Return the source's and the target's tables of unit vectors, each `[V, width]`.

    Tokens with similar neighbours get similar vectors, and a source token lies close to its
    translations. A part of each vector is random, which keeps similar tokens apart. With a joint
    vocabulary the two tables are the same, and mix a token's two vectors by how often it is used.
    """
    texts = [torch.from_numpy(end_to_end(side)[0]).long() for side in (sources, targets)]
    source_own, target_own = (
        F.normalize(torch.randn(size, width)) + _context_vectors(text, size, width)
        for text, size in zip(texts, sizes, strict=True)
    )
    as_target = F.normalize(target_own)
    translations = F.normalize(_translation_table(sources, targets, sizes) @ as_target)
    as_source = F.normalize(translations + _OWN_WEIGHT * source_own)
    if not is_joint:
        return as_source, as_target

    in_source, in_target = (text.bincount(minlength=sizes[0])[:, None] for text in texts)
    joint = F.normalize(as_target.lerp(as_source, in_source / (in_source + in_target).clamp(min=1)))
    return joint, joint


def _context_vectors(text: Tensor, size: int, width: int) -> Tensor:
    """Factorise the pointwise mutual information of adjacent tokens. Returns `[size, width]`."""
    pairs, counts = (text[:-1] * size + text[1:]).unique(return_counts=True)
    left, right = pairs // size, pairs % size
    frequency = text.bincount(minlength=size).float()
    # Half a count is taken off, since a pair that is seen once says little.
    information = ((counts - 0.5) * len(text) / (frequency[left] * frequency[right])).log()
    # Each token's row lists its right neighbours, and then its left ones.
    places = torch.stack([torch.cat([left, right]), torch.cat([right, left + size])])
    matrix = _sparse(places, information.clamp(min=0).repeat(2), (size, 2 * size))
    vectors, strengths, _ = torch.svd_lowrank(matrix, q=min(width, size))
    # The first component only tells how frequent a token is.
    vectors = (vectors * strengths.sqrt())[:, 1:]
    # A random rotation spreads the strong components over all channels.
    rotation = torch.linalg.qr(torch.randn(width, width)).Q[: vectors.size(1)]
    return F.normalize(vectors @ rotation, eps=1e-3)


def _translation_table(sources: Sentences, targets: Sentences, sizes: tuple[int, int]) -> Tensor:
    """Return a sparse `[V, V]` of squared probabilities, which favour the best translations."""
    table = train_ibm1(sources, targets, rounds=_ROUNDS)
    likely = table.probabilities > _UNLIKELY
    places = [torch.from_numpy(side[likely].astype("int64")) for side in table[:2]]
    weights = torch.from_numpy(table.probabilities[likely]).float().square()
    return _sparse(torch.stack(places), weights, sizes)


def _sparse(places: Tensor, values: Tensor, shape: tuple[int, int]) -> Tensor:
    return torch.sparse_coo_tensor(places, values, shape, check_invariants=False).coalesce()
