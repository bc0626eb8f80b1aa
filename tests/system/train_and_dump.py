"""fairseq-train, and then this rank's own weights to the file given first."""

import sys
from unittest import mock

import torch
from fairseq_cli import train

if __name__ == "__main__":
    path = sys.argv.pop(1)
    with mock.patch.object(train, "Trainer", wraps=train.Trainer) as trainer:
        train.cli_main()
    _, _, model, *_ = trainer.call_args.args
    # The official fairseq has idle weights, which it overwrites whenever it loads.
    idle = getattr(model, "_ddp_params_and_buffers_to_ignore", ())
    torch.save({name: w for name, w in model.state_dict().items() if name not in idle}, path)
