"""The deletion, placeholder and token policies, for a batch of encoded sources."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from torch import Tensor

from fairseq_levt.decoding.distributions import mean_probability
from fairseq_levt.decoding.levenshtein.first_pass.lattice import Lattices
from fairseq_levt.models.layers.backbone import gap_states
from fairseq_levt.models.layers.encoder import EncoderOutput
from fairseq_levt.models.levenshtein.config import Head
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork


class Policy(Protocol):
    """Takes `[B, L]` sentences and returns float32 log-probabilities."""

    def select(self, rows: Tensor) -> "Policy":
        """Return the policy for the sources `rows`, which may repeat."""

    def deletion(self, tokens: Tensor) -> Tensor:
        """Return `[B, L, 2]`, for keeping and for deleting each token."""

    def placeholders(self, tokens: Tensor) -> Tensor:
        """Return `[B, L - 1, C]`, for each number of placeholders in each gap."""

    def words(self, tokens: Tensor, at: Tensor) -> Tensor:
        """Return `[N, V]` for the flat positions `at` `[N]`."""


@dataclass(frozen=True)
class NetworkPolicy:
    """Implements `Policy` with one network, or with the mean probabilities of an ensemble."""

    networks: Sequence[LevenshteinNetwork]
    memories: Sequence[EncoderOutput]
    static: bool = False

    @classmethod
    def encode(
        cls, networks: Sequence[LevenshteinNetwork], sources: Tensor, *, static: bool = False
    ) -> "NetworkPolicy":
        return cls(networks, [n.encode(sources, static=static) for n in networks], static)

    @classmethod
    def with_lattices(
        cls, networks: Sequence[LevenshteinNetwork], sources: Tensor
    ) -> tuple["NetworkPolicy", Lattices]:
        """Encode the sources, and run the first pass of each network that has one."""
        memories, states, heads = [], [], []
        for network in networks:
            if network.config.ctc:
                memory, upsampled = network.encode_and_upsample(sources)
                states.append(network.first_pass_states(upsampled, memory))
                heads.append(network.token_head)
            else:
                memory = network.encode(sources)
            memories.append(memory)
        lengths, vocabulary = upsampled.present.sum(1).tolist(), network.config.target_vocabulary
        return cls(networks, memories), Lattices(states, heads, lengths, vocabulary)

    def select(self, rows: Tensor) -> "NetworkPolicy":
        return replace(self, memories=[memory.select(rows) for memory in self.memories])

    def deletion(self, tokens: Tensor) -> Tensor:
        return self._mean(Head.DELETION, tokens, lambda net, states: net.deletion_head(states))

    def placeholders(self, tokens: Tensor) -> Tensor:
        return self._mean(
            Head.PLACEHOLDER, tokens, lambda net, states: net.placeholder_head(gap_states(states))
        )

    def words(self, tokens: Tensor, at: Tensor) -> Tensor:
        def logits(network: LevenshteinNetwork, states: Tensor) -> Tensor:
            return network.token_head(states.flatten(0, 1).index_select(0, at))

        return self._mean(Head.TOKEN, tokens, logits)

    def attention(self, tokens: Tensor) -> Tensor:
        """Return the source attention `[B, L, S]` of the first network's last layer."""
        layers: list[Tensor] = []
        network = self.networks[0]
        network.states(Head.TOKEN, tokens, self.memories[0], attention=layers)
        return layers[-1][:, :, int(network.config.source_bos) :]

    def _mean(
        self, head: Head, tokens: Tensor, logits: Callable[[LevenshteinNetwork, Tensor], Tensor]
    ) -> Tensor:
        each = [
            logits(network, network.states(head, tokens, memory, static=self.static))
            .float()
            .log_softmax(-1)
            for network, memory in zip(self.networks, self.memories, strict=True)
        ]
        return mean_probability(each)
