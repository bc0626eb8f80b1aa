"""Each family's flags and registered architectures, and adapters for fairseq's own models."""
