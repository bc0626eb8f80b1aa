"""The Insertion Transformer (Stern et al., 2019)."""

from fairseq_levt.decoding.family import Family
from fairseq_levt.decoding.insertion.backend import InsertionBackend
from fairseq_levt.decoding.insertion.options import InsertionOptions
from fairseq_levt.models.insertion.network import InsertionConfig, InsertionNetwork

FAMILY = Family(
    name="insertion",
    config=InsertionConfig,
    network=InsertionNetwork,
    options=InsertionOptions,
    backend=InsertionBackend,
)
