"""Decoding with the Levenshtein Transformer."""
