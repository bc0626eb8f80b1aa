"""The non-autoregressive Transformer with fertilities (Gu et al., 2018)."""

from fairseq_levt.decoding.family import Family
from fairseq_levt.decoding.fertility.decoder import FertilityDecoder
from fairseq_levt.decoding.fertility.options import FertilityOptions
from fairseq_levt.models.fertility.network import FertilityConfig, FertilityNetwork

FAMILY = Family(
    name="fertility",
    config=FertilityConfig,
    network=FertilityNetwork,
    options=FertilityOptions,
    decoder=lambda models, *rest: FertilityDecoder([model.network for model in models], *rest),
)
