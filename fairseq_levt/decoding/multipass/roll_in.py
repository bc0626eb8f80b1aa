"""Runs the earlier passes that the multi-pass decoder attends to during training."""

import argparse
from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.decoding.multipass.backend import MultipassBackend
from fairseq_levt.decoding.multipass.network import MultipassNetwork
from fairseq_levt.decoding.multipass.options import MultipassOptions
from fairseq_levt.models.edits import apply
from fairseq_levt.models.layers.halting import PassStates

_SAMPLED_AMONG = 10  # The likeliest words. The rest hold little but label smoothing.


def own_states(
    network: MultipassNetwork,
    sources: Tensor,
    drafts: Sequence[Sequence[int]],
    earlier: Sequence[int],
    temperature: float = 0.0,
) -> PassStates | None:
    """Return each row's states after its number of `earlier` passes.

    The passes are greedy at a `temperature` of 0. They must never see the reference.
    """
    rows = [row for row, count in enumerate(earlier) if count]
    if not rows:
        return None
    # An untrained model never ends a sentence.
    search = {"beam": 1, "max_len_a": 1.5, "max_len_b": 4}
    if temperature:
        search |= {"sampling": True, "sampling_topk": _SAMPLED_AMONG, "temperature": temperature}
    options = MultipassOptions(
        max_iterations=max(earlier), search_flags=argparse.Namespace(**search)
    )
    backend = MultipassBackend(network, options)
    found = []
    for number, each in enumerate(backend.passes(sources[rows], [drafts[r] for r in rows]), 1):
        each.goes_on = [earlier[rows[row]] > number for row in each.rows]
        found.append(([rows[row] for row in each.rows], each.pass_states))

    width = max(pass_states.present.size(1) for _, pass_states in found)
    like = found[0][1].states
    states = like.new_zeros(len(sources), width, like.size(2))
    present = apply.positions(states).expand(len(sources), -1) == 0
    for owners, pass_states in found:  # A later pass overwrites an earlier one.
        states[owners] = F.pad(pass_states.states, (0, 0, 0, width - pass_states.present.size(1)))
        present[owners] = apply.widen(pass_states.present, width, 0)
    return PassStates(states, present, states[:, 0, 0])
