"""The native decoders' Python side. Nothing here imports torch."""
