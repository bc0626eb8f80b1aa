"""The Levenshtein Transformer (Gu, Wang and Zhao, 2019). docs/how-it-works.md explains it."""

from fairseq_levt.families import Family
from fairseq_levt.families.levenshtein.decoder import LevenshteinDecoder
from fairseq_levt.families.levenshtein.network import LevenshteinConfig, LevenshteinNetwork
from fairseq_levt.families.levenshtein.options import LevenshteinOptions

FAMILY = Family(
    name="levenshtein",
    config=LevenshteinConfig,
    network=LevenshteinNetwork,
    options=LevenshteinOptions,
    decoder=LevenshteinDecoder.for_ensemble,
)
