"""The registered models and criteria of each family."""
