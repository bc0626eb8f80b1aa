"""Data augmentation that teaches a model to use terms and fuzzy matches."""
