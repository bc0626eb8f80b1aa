"""What is stored on disk: exported models and prepared data."""
