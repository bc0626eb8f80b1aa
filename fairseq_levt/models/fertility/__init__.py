"""The network and losses of the non-autoregressive Transformer with fertilities."""
