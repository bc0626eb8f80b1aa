"""Shows each iteration of the Levenshtein Transformer to a halting policy."""

from dataclasses import dataclass, replace

from torch import Tensor

from fairseq_levt.decoding.levenshtein.policy import NetworkPolicy
from fairseq_levt.decoding.loop import Step
from fairseq_levt.decoding.state import Iteration, State
from fairseq_levt.models.edits import apply
from fairseq_levt.models.layers.halting import Halting, PassStates
from fairseq_levt.models.levenshtein.config import Head
from fairseq_levt.text.symbols import PAD


def pass_states(policy: NetworkPolicy, state: State) -> PassStates:
    """Run the decoder once, and return the deletion head's states for the halting policy."""
    states = policy.networks[0].states(Head.DELETION, state.tokens, policy.memories[0])
    words = apply.is_word(state.tokens).sum(1).clamp(min=1)
    return PassStates(states, state.tokens != PAD, state.scores.sum(1) / words)


@dataclass
class HaltingPolicy:
    """The three policies, with the halting policy and its memory of earlier iterations."""

    policy: NetworkPolicy
    halting: Halting
    hidden: Tensor | None = None

    def select(self, rows: Tensor) -> "HaltingPolicy":
        hidden = None if self.hidden is None else self.hidden[rows]
        return HaltingPolicy(self.policy.select(rows), self.halting, hidden)


def with_halting(step: Step[NetworkPolicy]) -> Step[HaltingPolicy]:
    def step_and_ask(current: HaltingPolicy, state: State) -> Iteration:
        result = step(current.policy, state)
        seen = pass_states(current.policy, result.state)
        odds, current.hidden = current.halting(seen, current.hidden)
        return replace(result, halted=odds > 0, passes=result.passes + 1)

    return step_and_ask
