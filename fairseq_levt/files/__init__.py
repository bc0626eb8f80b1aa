"""Readers and writers of files: corpora, catalogues, glossaries, memories and prepared data.

Exported models need the families of models, so they are in `translation.exported`.
"""
