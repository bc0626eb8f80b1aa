"""Users' text: lines, words, pieces and protected spans."""
