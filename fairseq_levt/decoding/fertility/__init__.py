"""The non-autoregressive Transformer with fertilities (Gu et al., 2018)."""

from fairseq_levt.decoding.family import Family
from fairseq_levt.decoding.fertility.backend import FertilityBackend
from fairseq_levt.decoding.fertility.options import FertilityOptions
from fairseq_levt.models.fertility.network import FertilityConfig, FertilityNetwork

FAMILY = Family(
    name="fertility",
    config=FertilityConfig,
    network=FertilityNetwork,
    options=FertilityOptions,
    backend=FertilityBackend,
)
