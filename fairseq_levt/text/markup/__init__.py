"""Protected spans: finding them, masking them in sources and drafts, and restoring them."""
