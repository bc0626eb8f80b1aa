"""Locale files, which map keys to the messages of one language.

Each reader says where a file's values are, and how to spell a new one. Only those characters are
ever replaced, because a library that writes a whole file also changes its layout and comments.
"""
