"""Dictionaries, datasets and the writing of prepared data."""
