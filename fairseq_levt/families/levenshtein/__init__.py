"""The Levenshtein Transformer (Gu, Wang and Zhao, 2019). docs/how-it-works.md explains it."""

from collections.abc import Sequence

from fairseq_levt.decoding.decoder import Reranker
from fairseq_levt.decoding.spelling import Spelling
from fairseq_levt.errors import LevtError, as_flag
from fairseq_levt.families import Family, Member
from fairseq_levt.families.levenshtein.decoder import LevenshteinDecoder
from fairseq_levt.families.levenshtein.first_pass.decoder import FirstPassDecoder
from fairseq_levt.families.levenshtein.network import LevenshteinConfig, LevenshteinNetwork
from fairseq_levt.families.levenshtein.options import FIRST_PASS, LevenshteinOptions


def _decoder(
    models: Sequence[Member],
    spelling: Spelling,
    options: LevenshteinOptions,
    reranker: Reranker | None,
) -> LevenshteinDecoder:
    if len(models) > 1 and any(model.halting for model in models):
        raise LevtError("A halting policy serves one model; leave it out of the ensemble.")
    networks = [model.network for model in models]
    has_first_pass = any(network.config.ctc for network in networks)
    for name in () if has_first_pass else FIRST_PASS:
        if getattr(options, name) != getattr(LevenshteinOptions, name):
            raise LevtError(f"{as_flag(name)} needs a model with --first-pass ctc; drop it.")
    kind = FirstPassDecoder if has_first_pass else LevenshteinDecoder
    return kind(networks, spelling, options, reranker, models[0].halting)


FAMILY = Family(
    name="levenshtein",
    config=LevenshteinConfig,
    network=LevenshteinNetwork,
    options=LevenshteinOptions,
    decoder=_decoder,
)
