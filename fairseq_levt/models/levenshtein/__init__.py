"""The network, configuration and losses of the Levenshtein Transformer."""
