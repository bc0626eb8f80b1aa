"""Users' text: lines, pieces and glossaries."""
