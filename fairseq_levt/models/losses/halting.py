"""REINFORCE for a halting policy, on passes that have all been run."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.models.layers.halting import Halting, PassStates
from fairseq_levt.models.losses.policy_gradient import policy_gradient_loss


def depth_scores(halting: Halting, passes: Sequence[PassStates]) -> Tensor:
    """Return the log-probability `[B, P]` of halting after each pass. The last always halts."""
    hidden, each = None, []
    for pass_states in passes[:-1]:
        odds, hidden = halting(pass_states, hidden)
        each.append(odds)
    odds = torch.stack(each, 1)
    return F.pad(F.logsigmoid(-odds).cumsum(1), (1, 0)) + F.pad(F.logsigmoid(odds), (0, 1))


def halting_loss(scores: Tensor, rewards: Tensor, samples: int) -> Tensor:
    """Compute the REINFORCE loss from log-probabilities and rewards `[B, P]` for each depth."""
    depths = torch.multinomial(scores.detach().exp(), samples, replacement=True)
    return policy_gradient_loss(scores.gather(1, depths), rewards.gather(1, depths))
