"""A video file's bytes to frames."""
