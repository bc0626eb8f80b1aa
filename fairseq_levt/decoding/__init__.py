"""Iterative refinement, search and rescoring. `decoder.Decoder` is the way in."""
