"""The SOAP optimiser (Vyas et al., 2024), in its one-sided form.

For each weight matrix, SOAP runs Adam in the eigenbasis of the gradient's covariance. Here only the
matrix's shorter side is rotated, which costs three small products an update. Vectors, and tables as
long as a vocabulary, get plain Adam.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

_BETAS = (0.9, 0.98)
_EPSILON = 1e-9
_COVARIANCE_DECAY = 0.95
_REFRESH_INTERVAL = 20  # updates between new eigenbases
_LONGEST_SIDE = 4096


@contextlib.contextmanager
def _bfloat16_products() -> Iterator[None]:
    """Let a CPU that has bfloat16 instructions round the operands of float32 products."""
    setting: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, setting.fp32_precision = setting.fp32_precision, "bf16"
    try:
        yield
    finally:
        setting.fp32_precision = before


class Soap(torch.optim.Optimizer):
    def __init__(self, params: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    @_bfloat16_products()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                rate, state = group["lr"], self.state[weight]
                decay = group["weight_decay"] if weight.dim() == 2 else 0.0
                if weight.dim() == 2 and max(weight.shape) <= _LONGEST_SIDE:
                    _rotated_step(weight, weight.grad, state, rate, decay)
                else:
                    _adam_step(weight, weight.grad, state, rate, decay)


def _adam_step(
    weight: Tensor, gradient: Tensor, state: dict[str, Any], rate: float, decay: float
) -> None:
    if "step" not in state:
        state["step"] = torch.zeros((), device=weight.device)
        state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(weight), torch.zeros_like(weight)
    state["step"] = state["step"].to(weight.device)  # A checkpoint leaves it on the CPU.
    adam(
        [weight],
        [gradient],
        [state["exp_avg"]],
        [state["exp_avg_sq"]],
        [],
        [state["step"]],
        fused=True,
        amsgrad=False,
        beta1=_BETAS[0],
        beta2=_BETAS[1],
        lr=rate,
        weight_decay=decay,
        decoupled_weight_decay=True,
        eps=_EPSILON,
        maximize=False,
    )


def _rotated_step(
    weight: Tensor, gradient: Tensor, state: dict[str, Any], rate: float, decay: float
) -> None:
    """Take a step of Adam in the basis `state["basis"]`, whose columns are eigenvectors."""
    if len(weight) < weight.size(1):
        weight, gradient = weight.T, gradient.T
    done = state.get("updates", 0)
    state["updates"] = done + 1
    if not done:
        state["covariance"] = gradient.T @ gradient
        state["basis"] = _eigenvectors(state["covariance"])
    elif done % 2 == 0 or done < _REFRESH_INTERVAL:
        state["covariance"].addmm_(gradient.T, gradient, beta=_COVARIANCE_DECAY)
    # The covariance changes fastest at the start.
    if done and (done % _REFRESH_INTERVAL == 0 or done in (2, 5, 10)):
        _refresh_basis(state)

    rotated = gradient @ state["basis"]
    change = torch.zeros_like(rotated)
    _adam_step(change, rotated, state, rate, 0.0)
    weight.addmm_(change, state["basis"].T, beta=1 - rate * decay)


def _refresh_basis(state: dict[str, Any]) -> None:
    """Find the covariance's eigenvectors again, and carry Adam's moments over to them."""
    basis = _eigenvectors(state["covariance"])
    rotation = state["basis"].T @ basis
    state["exp_avg"] = state["exp_avg"] @ rotation
    state["exp_avg_sq"] = state["exp_avg_sq"] @ rotation.square()
    state["basis"] = basis


def _eigenvectors(covariance: Tensor) -> Tensor:
    # The scale and the ridge keep the solver stable when a gradient is tiny or zero.
    scaled = covariance / covariance.diagonal().max().clamp(min=1e-30)
    scaled.diagonal().add_(1e-6)
    return torch.linalg.eigh(scaled).eigenvectors.contiguous()
