"""The adaptive multi-pass decoder (Geng et al., 2018). The plugin lends it fairseq's layers."""

from fairseq_levt.decoding.family import Family
from fairseq_levt.decoding.multipass.backend import MultipassBackend
from fairseq_levt.decoding.multipass.options import MultipassOptions

FAMILY = Family(
    name="multipass",
    config=None,
    network=None,
    options=MultipassOptions,
    backend=MultipassBackend.for_ensemble,
)
