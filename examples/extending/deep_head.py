"""A model whose deletion head has a hidden layer.

Train with `--arch deep_deletion_tiny`, or another size.
"""

from torch import nn

from fairseq_levt import LevtModel, register_levt_model


@register_levt_model("deep_deletion")
class DeepDeletionModel(LevtModel):
    @classmethod
    def build_network(cls, config, flags):
        network = super().build_network(config, flags)
        width = config.decoder.width
        network.deletion_head = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 2)
        )
        return network
