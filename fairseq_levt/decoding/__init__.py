"""Iterative refinement, search and rescoring. Each family has a `Decoder`."""
