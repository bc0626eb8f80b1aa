"""Scores against references: BLEU, chrF++, TER and F0.5, with bootstrap resampling."""
