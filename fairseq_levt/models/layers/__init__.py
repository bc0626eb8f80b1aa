"""Transformer layers, embeddings, and the backbone that the parallel families share."""
