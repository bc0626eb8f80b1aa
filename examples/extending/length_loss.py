"""An extra loss that teaches the encoder to predict the length of the target.

Train with `--arch with_length_tiny --criterion length_loss`.
"""

import torch.nn.functional as F
from fairseq.criterions import register_criterion
from torch import nn

from fairseq_levt import LevtLoss, LevtLossConfig, LevtModel, register_levt_model

LONGEST = 255


@register_levt_model("with_length")
class WithLengthModel(LevtModel):
    @classmethod
    def build_network(cls, config, flags):
        network = super().build_network(config, flags)
        network.length_head = nn.Linear(config.encoder.width, LONGEST + 1)
        return network


@register_criterion("length_loss", dataclass=LevtLossConfig)
class LengthLoss(LevtLoss):
    def extra_losses(self, network, encoded, batch):
        source_lengths = (batch.sources != 1).sum(1, keepdim=True)  # 1 is padding
        logits = network.length_head(encoded.states.sum(1) / source_lengths)
        lengths = (batch.targets > 2).sum(1).clamp(max=LONGEST)
        return {"length_loss": F.cross_entropy(logits.float(), lengths, reduction="sum")}
