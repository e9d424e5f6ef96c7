"""Paths that pass through a zip or a plain tar file, such as photos.zip/train/1.jpg."""
