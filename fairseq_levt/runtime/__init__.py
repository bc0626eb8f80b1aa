"""The Python side of the native decoders in csrc/runtime."""
