"""The Insertion Transformer (Stern et al., 2019)."""

from fairseq_levt.families import Family
from fairseq_levt.families.insertion.decoder import InsertionDecoder
from fairseq_levt.families.insertion.network import InsertionConfig, InsertionNetwork
from fairseq_levt.families.insertion.options import InsertionOptions

FAMILY = Family(
    name="insertion",
    config=InsertionConfig,
    network=InsertionNetwork,
    options=InsertionOptions,
    decoder=lambda models, *rest: InsertionDecoder([model.network for model in models], *rest),
)
