"""Translating whole files, and bringing their translations up to date when the source changes."""
