"""The losses of a CTC first pass, and of the edit policies that start from its output."""
