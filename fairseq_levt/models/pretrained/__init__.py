"""The network, vocabulary and loss of an editor built on a pretrained masked language model."""
