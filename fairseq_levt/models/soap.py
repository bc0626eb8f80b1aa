"""The SOAP optimiser (Vyas et al., 2024), in its one-sided form.

For each weight matrix, SOAP runs Adam in the eigenbasis of the gradient's covariance. Here only the
matrix's shorter side is rotated, which costs three small products an update. Vectors, and tables as
long as a vocabulary, get plain Adam.

Matrices of one shape are stacked, so that an update takes few operations. A new basis is used a
fixed number of updates after its covariance was copied. A GPU then need not wait for the
eigenvectors, and the result does not depend on how long they take.
"""

import collections
import contextlib
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

State = dict[str, Any]

_BETAS = (0.9, 0.98)
_EPSILON = 1e-9
_COVARIANCE_DECAY = 0.95
_REFRESH_INTERVAL = 20  # updates between new eigenbases
_BASIS_DELAY = 15  # updates from the copy of a covariance to the use of its basis
_EARLY_REFRESHES = (2, 5, 10)  # The covariance changes fastest at the start. These have no delay.
_LONGEST_SIDE = 4096
_STACKED = ("covariance", "basis", "exp_avg", "exp_avg_sq")


@contextlib.contextmanager
def _rounded_products() -> Iterator[None]:
    """Let float32 products round their operands, to bfloat16 on a CPU and TF32 on a GPU."""
    cpu: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    gpu: Any = torch.backends.cuda.matmul
    before = cpu.fp32_precision, gpu.fp32_precision
    cpu.fp32_precision, gpu.fp32_precision = "bf16", "tf32"
    try:
        yield
    finally:
        cpu.fp32_precision, gpu.fp32_precision = before


class Soap(torch.optim.Optimizer):
    """The optimiser. Its saved state has an entry for each weight, whatever the stacks are."""

    def __init__(self, params: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})
        self._stacks: dict[int, list[_Stack]] = {}  # for each group of parameters
        self._solvers = ThreadPoolExecutor(3)

    @torch.no_grad()
    @_rounded_products()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for number, group in enumerate(self.param_groups):
            weights, rate, decay = group["params"], group["lr"], group["weight_decay"]
            if number not in self._stacks:
                self._stacks[number] = self._stack(filter(_is_rotated, weights))
            for stack in self._stacks[number]:
                stack.step(rate, decay)
            others = [each for each in weights if each.grad is not None and not _is_rotated(each)]
            self._plain_step([each for each in others if each.dim() == 2], rate, decay)
            self._plain_step([each for each in others if each.dim() != 2], rate, 0.0)

    def _stack(self, matrices: Iterable[Tensor]) -> list["_Stack"]:
        alike = collections.defaultdict(list)
        for weight in matrices:
            alike[weight.shape, self.state[weight].get("updates", 0)].append(weight)
        return [
            _Stack(weights, [self.state.pop(each) for each in weights], self._solvers)
            for weights in alike.values()
        ]

    def _plain_step(self, weights: list[Tensor], rate: float, decay: float) -> None:
        for weight in weights:
            if not (state := self.state[weight]):
                state |= _moments_like(weight)
            state["step"] = state["step"].to(weight.device)  # A checkpoint leaves it on the CPU.
        states = [self.state[weight] for weight in weights]
        _adam_step(weights, list(map(_gradient, weights)), states, rate, decay)

    def state_dict(self) -> State:
        for stacks in self._stacks.values():
            for stack in stacks:
                self.state.update(zip(stack.weights, stack.states(), strict=True))
        return super().state_dict()

    def load_state_dict(self, state_dict: State) -> None:
        super().load_state_dict(state_dict)
        self._stacks.clear()


class _Stack:
    """The `K` matrices of one shape, with their state.

    A matrix is seen as `[M, N]`, with `N` its shorter side. The covariance and the basis are
    `[K, N, N]`, with eigenvectors as the basis's columns. Adam's moments are `[K, M, N]`.
    """

    def __init__(
        self, weights: list[Tensor], saved: list[State], solvers: ThreadPoolExecutor
    ) -> None:
        self.weights, self.solvers = weights, solvers
        self.is_transposed = len(weights[0]) < weights[0].size(1)
        self.updates: int = saved[0].get("updates", 0)
        self.state: State = {}
        self.pending: Tensor | None = None  # the copied covariance whose basis is not yet in use
        self.solving: Future[Tensor] | None = None
        if self.updates:
            self.state = {name: torch.stack([each[name] for each in saved]) for name in _STACKED}
            self.state["step"] = torch.tensor(float(self.updates), device=weights[0].device)
        if "pending" in saved[0]:
            self.pending = torch.stack([each["pending"] for each in saved]).cpu()

    def states(self) -> list[State]:
        """Return the state of each matrix, as `__init__` takes it."""
        stacked = {name: self.state[name] for name in _STACKED}
        if self.pending is not None:
            stacked["pending"] = self.pending
        counts = {"updates": self.updates, "step": self.state["step"]}
        return [
            counts | {name: values[place] for name, values in stacked.items()}
            for place in range(len(self.weights))
        ]

    def step(self, rate: float, decay: float) -> None:
        """Take a step of Adam in each matrix's basis."""
        gradient = torch.stack(list(map(_gradient, self.weights)))
        gradient = gradient.mT if self.is_transposed else gradient
        self._follow_covariance(gradient)
        basis = self.state["basis"]
        rotated = gradient @ basis
        change = torch.zeros_like(rotated)
        _adam_step([change], [rotated], [self.state], rate, 0.0)
        change = basis @ change.mT if self.is_transposed else change @ basis.mT
        if decay:
            torch._foreach_mul_(self.weights, 1 - rate * decay)
        torch._foreach_add_(self.weights, change.unbind(0))
        self.updates += 1

    def _follow_covariance(self, gradient: Tensor) -> None:
        """Add `gradient` `[K, M, N]` to the covariance, and start or end a change of basis."""
        done = self.updates
        if not done:
            covariance = gradient.mT @ gradient
            basis = _eigenvectors(covariance.cpu()).to(gradient.device)
            self.state = _moments_like(gradient) | {"covariance": covariance, "basis": basis}
            return
        if done % 2 == 0 or done < _REFRESH_INTERVAL:
            self.state["covariance"].baddbmm_(gradient.mT, gradient, beta=_COVARIANCE_DECAY)
        is_early, phase = done in _EARLY_REFRESHES, done % _REFRESH_INTERVAL
        if is_early or phase == 0:
            self.pending = self.state["covariance"].to("cpu", copy=True)
            if not gradient.is_cpu:  # On a CPU, a thread would only take a core from the training.
                self.solving = self.solvers.submit(_eigenvectors, self.pending)
        if self.pending is not None and (is_early or phase == _BASIS_DELAY):
            basis = self.solving.result() if self.solving else _eigenvectors(self.pending)
            self.pending = self.solving = None
            self._change_basis(basis.to(gradient.device))

    def _change_basis(self, basis: Tensor) -> None:
        """Carry Adam's moments over to a new `basis` `[K, N, N]`."""
        state = self.state
        rotation = state["basis"].mT @ basis
        state["exp_avg"] = state["exp_avg"] @ rotation
        state["exp_avg_sq"] = state["exp_avg_sq"] @ rotation.square()
        state["basis"] = basis


def _is_rotated(weight: Tensor) -> bool:
    return weight.dim() == 2 and max(weight.shape) <= _LONGEST_SIDE


def _gradient(weight: Tensor) -> Tensor:
    return torch.zeros_like(weight) if weight.grad is None else weight.grad


def _moments_like(weight: Tensor) -> State:
    moments = {name: weight.new_zeros(weight.shape) for name in ("exp_avg", "exp_avg_sq")}
    return moments | {"step": torch.zeros((), device=weight.device)}


def _adam_step(
    weights: list[Tensor], gradients: list[Tensor], states: list[State], rate: float, decay: float
) -> None:
    adam(
        weights,
        gradients,
        [state["exp_avg"] for state in states],
        [state["exp_avg_sq"] for state in states],
        [],
        [state["step"] for state in states],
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


def _eigenvectors(covariances: Tensor) -> Tensor:
    # The scale and the ridge keep the solver stable when a gradient is tiny or zero.
    scales = covariances.diagonal(dim1=1, dim2=2).amax(1).clamp(min=1e-30)
    scaled = covariances / scales[:, None, None]
    scaled.diagonal(dim1=1, dim2=2).add_(1e-6)
    return torch.linalg.eigh(scaled).eigenvectors.contiguous()
