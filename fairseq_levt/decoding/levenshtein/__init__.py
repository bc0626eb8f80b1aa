"""The Levenshtein Transformer (Gu, Wang and Zhao, 2019). docs/how-it-works.md explains it.

Its native backend needs no torch, so whatever does is imported only where it is used.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fairseq_levt.decoding.backend import Backend
from fairseq_levt.decoding.family import Family
from fairseq_levt.decoding.levenshtein.native import NativeBackend
from fairseq_levt.decoding.options import flag_of
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.decoding.trained import TrainedNetwork, native_weights, torch_networks
from fairseq_levt.models.levenshtein.config import LevenshteinConfig
from fairseq_levt.text.subwords.subword_info import SubwordInfo

if TYPE_CHECKING:
    from fairseq_levt.models.levenshtein.network import LevenshteinNetwork

_NEED_TORCH = ("sampling", "cuda_graphs", "decoding_step")


def _network(config: LevenshteinConfig) -> "LevenshteinNetwork":
    from fairseq_levt.models.levenshtein.network import LevenshteinNetwork

    return LevenshteinNetwork(config)


def _backend(
    models: Sequence[TrainedNetwork],
    subword_info: SubwordInfo,
    options: LevenshteinOptions,
    threads: int | None,
) -> Backend:
    needs_torch = [flag_of(name) for name in _NEED_TORCH if getattr(options, name)]
    if packed := native_weights(models, options, *needs_torch[:1]):
        return NativeBackend(packed, models[0].config, subword_info, options, threads)
    networks = torch_networks(models, threads)
    from fairseq_levt.decoding.levenshtein.in_torch import TorchBackend

    return TorchBackend(networks, subword_info, options, threads)


FAMILY = Family(
    name="levenshtein",
    config=LevenshteinConfig,
    network=_network,
    options=LevenshteinOptions,
    backend=_backend,
    takes_ensembles=True,
    runs_without_torch=True,
    reads_shortlist=True,
)
