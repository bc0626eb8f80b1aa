"""The Levenshtein Transformer on a pretrained masked language model. See docs/pretrained.md.

Its light decoder needs no torch, so the rest is imported only where it is used.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from fairseq_levt.decoding.base import ListDecoder
from fairseq_levt.decoding.family import Family, Member
from fairseq_levt.decoding.pretrained.decoder import PretrainedDecoder
from fairseq_levt.decoding.pretrained.native import NativeReader
from fairseq_levt.decoding.pretrained.options import PretrainedOptions
from fairseq_levt.errors import LevtError
from fairseq_levt.models.pretrained.config import PretrainedConfig
from fairseq_levt.ops.runtime.packing import Arrays
from fairseq_levt.text.subword_info import SubwordInfo

if TYPE_CHECKING:
    from fairseq_levt.decoding.decoder import Reranker
    from fairseq_levt.decoding.pretrained.in_torch import TensorDecoder
    from fairseq_levt.models.pretrained.network import PretrainedNetwork


def _network(config: PretrainedConfig) -> "PretrainedNetwork":
    from fairseq_levt.models.pretrained.network import PretrainedNetwork

    return PretrainedNetwork(config)


def _decoder(
    models: Sequence[Member],
    subword_info: SubwordInfo,
    options: PretrainedOptions,
    reranker: "Reranker | None",
) -> "TensorDecoder":
    from fairseq_levt.decoding.pretrained.in_torch import TensorDecoder

    if len(models) > 1 or reranker:
        raise LevtError("levt_pretrained takes no ensemble or reranker; give one model in --path.")
    return TensorDecoder(models[0].network, subword_info, options)


def _light_decoder(
    packed: Callable[[], Arrays],
    config: PretrainedConfig,
    subword_info: SubwordInfo,
    options: PretrainedOptions,
    threads: int | None,
    in_torch: Callable[[], ListDecoder],
) -> PretrainedDecoder | None:
    if options.plain:
        return None
    return PretrainedDecoder(NativeReader(packed(), config, threads), config, subword_info, options)


FAMILY = Family(
    name="pretrained",
    config=PretrainedConfig,
    network=_network,
    options=PretrainedOptions,
    decoder=_decoder,
    light_decoder=_light_decoder,
    light_edit_probabilities=True,
)
