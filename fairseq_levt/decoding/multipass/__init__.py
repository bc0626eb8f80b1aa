"""The adaptive multi-pass decoder (Geng et al., 2018). The plugin lends it fairseq's layers."""

from fairseq_levt.decoding.family import Family
from fairseq_levt.decoding.multipass.decoder import MultipassDecoder
from fairseq_levt.decoding.multipass.options import MultipassOptions

FAMILY = Family(
    name="multipass",
    config=None,
    network=None,
    options=MultipassOptions,
    decoder=MultipassDecoder.for_ensemble,
)
