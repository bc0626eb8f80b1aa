"""Each family's loss as a registered criterion."""
