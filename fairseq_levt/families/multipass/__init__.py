"""The adaptive multi-pass decoder (Geng et al., 2018). The plugin lends it fairseq's layers."""

from fairseq_levt.families import Family
from fairseq_levt.families.multipass.decoder import MultipassDecoder
from fairseq_levt.families.multipass.options import MultipassOptions

FAMILY = Family(
    name="multipass",
    config=None,
    network=None,
    options=MultipassOptions,
    decoder=MultipassDecoder.for_ensemble,
)
