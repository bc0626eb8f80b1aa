"""Writes, reads and downloads the folder of an exported model."""
