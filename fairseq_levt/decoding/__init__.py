"""Decoding from tokens to hypotheses: options, iterative refinement, search and rescoring.

Each family has a folder with its decoder, its options and its calls to the native runtime.
"""
