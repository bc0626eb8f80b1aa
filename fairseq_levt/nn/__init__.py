"""Layers and policy heads, in plain torch."""
