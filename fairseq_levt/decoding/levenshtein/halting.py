"""Shows each iteration of the Levenshtein Transformer to a halting policy."""

from dataclasses import dataclass, replace

from torch import Tensor

from fairseq_levt.decoding.levenshtein.policy import NetworkPolicy
from fairseq_levt.decoding.loop import Step
from fairseq_levt.decoding.state import Iteration, State
from fairseq_levt.edits import apply
from fairseq_levt.edits.symbols import PAD
from fairseq_levt.nn.halting import Glimpse, Halting
from fairseq_levt.nn.levenshtein import Head


def glimpse(policy: NetworkPolicy, state: State) -> Glimpse:
    """The deletion head's states, which are what judges a finished sentence. One decoder pass."""
    states = policy.networks[0].states(Head.DELETION, state.tokens, policy.memories[0])
    words = apply.is_word(state.tokens).sum(1).clamp(min=1)
    return Glimpse(states, state.tokens != PAD, state.scores.sum(1) / words)


@dataclass
class Watched:
    policy: NetworkPolicy
    halting: Halting
    hidden: Tensor | None = None

    def select(self, rows: Tensor) -> "Watched":
        hidden = None if self.hidden is None else self.hidden[rows]
        return Watched(self.policy.select(rows), self.halting, hidden)


def watch(step: Step[NetworkPolicy]) -> Step[Watched]:
    def watched_step(watched: Watched, state: State) -> Iteration:
        result = step(watched.policy, state)
        seen = glimpse(watched.policy, result.state)
        odds, watched.hidden = watched.halting(seen, watched.hidden)
        return replace(result, halted=odds > 0, passes=result.passes + 1)

    return watched_step
