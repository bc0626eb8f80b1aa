"""The non-autoregressive Transformer with fertilities (Gu et al., 2018)."""

from fairseq_levt.families import Family
from fairseq_levt.families.fertility.decoder import FertilityDecoder
from fairseq_levt.families.fertility.network import FertilityConfig, FertilityNetwork
from fairseq_levt.families.fertility.options import FertilityOptions

FAMILY = Family(
    name="fertility",
    config=FertilityConfig,
    network=FertilityNetwork,
    options=FertilityOptions,
    decoder=lambda models, *rest: FertilityDecoder([model.network for model in models], *rest),
)
