"""Decoding on lists of tokens: one `Decoder`, and a `Backend` for each way to run a network.

Each family of models has a module or a folder with its backends and its options.
"""
