"""REINFORCE with a leave-one-out baseline."""

from torch import Tensor


def policy_gradient_loss(log_probabilities: Tensor, rewards: Tensor) -> Tensor:
    """Return a loss whose gradient is an unbiased estimate of that of minus the total reward.

    Both arguments are `[B, K]`, for K independent samples of each input, with K at least 2. They
    may also be `[B, K, T]`, with an action and a value for each step.
    """
    samples = rewards.size(1)
    baselines = (rewards.sum(1, keepdim=True) - rewards) / (samples - 1)
    return -((rewards - baselines).detach() * log_probabilities).sum() / samples
