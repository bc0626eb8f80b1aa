"""One sentence's edits, for people and programs to read."""
