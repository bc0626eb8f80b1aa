"""The Levenshtein Transformer (Gu, Wang and Zhao, 2019). docs/how-it-works.md explains it.

Its light decoder needs no torch, so the rest is imported only where it is used.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fairseq_levt.decoding.family import Family, Member
from fairseq_levt.decoding.levenshtein.light import light_decoder
from fairseq_levt.decoding.levenshtein.options import LevenshteinOptions
from fairseq_levt.errors import LevtError
from fairseq_levt.models.levenshtein.config import LevenshteinConfig
from fairseq_levt.text.subword_info import SubwordInfo

if TYPE_CHECKING:
    from fairseq_levt.decoding.decoder import Reranker
    from fairseq_levt.decoding.levenshtein.decoder import LevenshteinDecoder
    from fairseq_levt.models.levenshtein.network import LevenshteinNetwork


def _network(config: LevenshteinConfig) -> "LevenshteinNetwork":
    from fairseq_levt.models.levenshtein.network import LevenshteinNetwork

    return LevenshteinNetwork(config)


def _decoder(
    models: Sequence[Member],
    subword_info: SubwordInfo,
    options: LevenshteinOptions,
    reranker: "Reranker | None",
) -> "LevenshteinDecoder":
    from fairseq_levt.decoding.levenshtein.decoder import LevenshteinDecoder
    from fairseq_levt.decoding.levenshtein.first_pass.decoder import FirstPassDecoder

    if len(models) > 1 and any(model.halting for model in models):
        raise LevtError("A halting policy serves one model; leave it out of the ensemble.")
    networks = [model.network for model in models]
    has_first_pass = any(network.config.ctc for network in networks)
    if not has_first_pass:
        options.refuse_first_pass_options()
    kind = FirstPassDecoder if has_first_pass else LevenshteinDecoder
    return kind(networks, subword_info, options, reranker, models[0].halting)


FAMILY = Family(
    name="levenshtein",
    config=LevenshteinConfig,
    network=_network,
    options=LevenshteinOptions,
    decoder=_decoder,
    light_decoder=light_decoder,
    reads_shortlist=True,
)
