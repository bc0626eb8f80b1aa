"""Losses against exposure bias. They train fairseq's own autoregressive models."""
