"""Packs weights for the native runtime, and calls it. Nothing here imports torch."""
