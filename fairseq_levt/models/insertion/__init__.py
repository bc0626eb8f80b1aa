"""The network and losses of the Insertion Transformer."""
