"""Vocabularies and tokenisers, which turn text into tokens and back."""
