"""What users bring beside their text: glossaries, translation memories and catalogues."""
