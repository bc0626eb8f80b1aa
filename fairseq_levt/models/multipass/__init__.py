"""What the multi-pass decoder adds to fairseq's Transformer; see `plugin.models.multipass`."""
