"""Roll-in and losses."""
