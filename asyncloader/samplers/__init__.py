"""Orders of indices."""
