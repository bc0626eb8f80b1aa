"""What the multi-pass decoder needs of its network, which the plugin builds of fairseq's layers."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

from torch import Tensor, nn

from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.models.layers.halting import PassStates

# Sources [B, S] and the previous pass's states to each sentence's hypotheses, best first.
Search = Callable[[Tensor, PassStates | None], list[list[Hypothesis]]]


class MultipassNetwork(Protocol):
    """An autoregressive Transformer that also attends to its own previous pass."""

    passes: int  # the depth that it was trained for

    def parameters(self) -> Iterator[nn.Parameter]: ...

    def max_positions(self) -> tuple[int, int]: ...

    def states(self, sources: Tensor, previous: PassStates | None, inputs: Tensor) -> Tensor:
        """`[B, T, D]`: one pass along `inputs` `[B, T]`."""

    def first_pass_scores(self, sources: Tensor, sentences: Tensor) -> Tensor:
        """`[B, L]`: the log-probability of each token of `sentences` `[B, L]`."""

    def beam_search(self, options: Any) -> Search: ...
