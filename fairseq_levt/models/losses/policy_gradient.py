"""REINFORCE, with each sample's siblings as its baseline."""

from torch import Tensor


def policy_gradient_loss(log_probabilities: Tensor, rewards: Tensor) -> Tensor:
    """Its gradient estimates, without bias, that of minus the expected reward, summed over inputs.

    Both arguments are `[B, K]`: K independent samples for each of B inputs, K being 2 or more.
    As `[B, K, T]`, they give each step its own action and value.
    """
    samples = rewards.size(1)
    baselines = (rewards.sum(1, keepdim=True) - rewards) / (samples - 1)
    return -((rewards - baselines).detach() * log_probabilities).sum() / samples
