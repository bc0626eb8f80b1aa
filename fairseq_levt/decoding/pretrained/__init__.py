"""The Levenshtein Transformer on a pretrained masked language model. See docs/pretrained.md.

Its native reader needs no torch, so whatever does is imported only where it is used.
"""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fairseq_levt.decoding.family import Family
from fairseq_levt.decoding.options.pretrained import PretrainedOptions
from fairseq_levt.decoding.pretrained.backend import PretrainedBackend
from fairseq_levt.decoding.pretrained.native import NativeReader
from fairseq_levt.decoding.trained import TrainedNetwork, native_weights, torch_networks
from fairseq_levt.models.pretrained.config import PretrainedConfig
from fairseq_levt.text.subwords.subword_info import SubwordInfo

if TYPE_CHECKING:
    from fairseq_levt.models.pretrained.network import PretrainedNetwork


def _network(config: PretrainedConfig) -> "PretrainedNetwork":
    from fairseq_levt.models.pretrained.network import PretrainedNetwork

    return PretrainedNetwork(config)


def _backend(
    models: Sequence[TrainedNetwork],
    subword_info: SubwordInfo,
    options: PretrainedOptions,
    threads: int | None,
) -> PretrainedBackend:
    config = models[0].config
    if packed := native_weights(models, options):
        return PretrainedBackend(
            NativeReader(packed, config, threads), config, subword_info, options
        )
    (network,) = torch_networks(models, threads)
    from fairseq_levt.decoding.pretrained.in_torch import TorchReading

    reader = functools.partial(TorchReading, network)
    return PretrainedBackend(reader, config, subword_info, options)


FAMILY = Family(
    name="pretrained",
    config=PretrainedConfig,
    network=_network,
    options=PretrainedOptions,
    backend=_backend,
    runs_without_torch=True,
)
