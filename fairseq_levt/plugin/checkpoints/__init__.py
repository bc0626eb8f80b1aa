"""Opening, averaging and converting fairseq's checkpoints."""
